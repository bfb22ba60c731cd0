"""The doctor and the claim on a GPU, with a stand-in for NVIDIA's driver."""

import json
import subprocess

import pytest

from gpu_runner import doctor
from gpu_runner.contracts import Target
from kernelweb.commands.doctor import check_endpoint
from search.proposers.endpoints import Endpoint
from tests.support import endpoint as fake
from tests.support.deployment import Deployment
from tests.support.services import Process, Redis, free_port


@pytest.fixture(scope="module")
def driver(shared_library):
    folder = shared_library("fake_driver.cpp", "libcuda.so.1").parent
    return {"LD_LIBRARY_PATH": str(folder), "FAKE_CUDA": "12040", "CUDA_VISIBLE_DEVICES": "0"}


def examine(site, *options, **variables):
    done = site.call("kernelweb", "doctor", "--json", *options, **variables)
    findings = {line["check"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in findings.values())
    return done, findings


def test_a_sound_deployment_has_no_failure(tmp_path, postgres):
    with Redis(tmp_path) as redis, fake.FakeEndpoint() as model:
        site = Deployment(tmp_path, redis.url, postgres.create_database("examined"), **model.variables)
        done, findings = examine(site, "--target", "cpu")
    assert done.returncode == 0, done.stdout
    assert [findings[check]["status"] for check in ("NVRTC", "g++", "runner", "broker", "model")] == [
        "ok"
    ] * 5
    assert "it is new" in findings["database"]["message"] and model.requests == []


def test_every_fault_is_found_in_one_visit_and_no_password_is_shown(tmp_path, driver):
    nowhere = f"ada:hunter2hunter2@127.0.0.1:{free_port()}"
    site = Deployment(tmp_path, f"redis://{nowhere}/0", f"postgresql://{nowhere}/db", **driver)
    done, findings = examine(site, OPENAI_BASE_URL=f"http://{nowhere}/v1")
    causes = {"driver": "CUDA 12.4, which is too old"} | dict.fromkeys(
        ["broker", "database", "model"], "refused"
    )
    for check, cause in causes.items():
        assert findings[check]["status"] == "failed" and cause in findings[check]["message"]
    assert done.returncode == 1 and "hunter2" not in done.stdout + done.stderr


def test_a_folder_for_builds_that_cannot_be_made_is_named_with_its_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPU_RUNNER_CACHE", str(tmp_path / "file"))
    (failed,) = [each for each in doctor.check_host(Target.CPU) if each.status is doctor.Health.FAILED]
    assert str(tmp_path / "file") in failed.message and "GPU_RUNNER_CACHE" in failed.remedy


@pytest.mark.parametrize(
    ("response", "status", "remedy"),
    [
        (fake.error(401, "bad key"), "failed", "Put its key in MY_KEY"),
        (fake.Response("<html>", 404, {"Content-Type": "text/html"}), "warning", "/v1"),
    ],
)
def test_an_endpoint_that_answers_amiss_is_told_apart(monkeypatch, response, status, remedy):
    monkeypatch.setattr(fake._Handler, "do_GET", lambda handler: handler._send(response))
    with fake.FakeEndpoint() as model:
        finding = check_endpoint(Endpoint(name="mine", base_url=model.url, api_key_env="MY_KEY"))
    assert finding.status == status and remedy in finding.remedy


def test_a_broker_behind_tls_has_to_show_a_certificate_that_is_trusted(tmp_path):
    port = free_port()
    subject = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem {subject}"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    options = (
        f"--port 0 --tls-port {port} --tls-cert-file own.pem --tls-key-file key.pem --tls-auth-clients no"
    )
    redis = Process(
        f"redis-server --bind 127.0.0.1 {options}".split(), tmp_path / "log", cwd=tmp_path
    ).start()
    try:
        redis.wait_for_output("Ready to accept")
        url = f"rediss://localhost:{port}/0"
        assert "certificate verify failed" in doctor.check_broker(url).message
        assert doctor.check_broker(f"{url}?ssl_ca_certs={tmp_path}/own.pem").status == "ok"
    finally:
        redis.kill()


def test_a_host_that_cannot_confine_is_told_what_that_costs(monkeypatch):
    monkeypatch.setattr(doctor.confine, "landlock_version", lambda: 0)
    finding = next(each for each in doctor.check_host(doctor.Target.CPU) if each.check == "confinement")
    assert finding.status == "warning" and "no Landlock" in finding.message


def test_a_gpu_has_one_runner_until_that_one_dies(tmp_path, driver):
    with Redis(tmp_path) as redis, Deployment(tmp_path, redis.url, **driver) as site:

        def start(name, gpu):
            words = ["tests.support.runner_process", "--target", "cuda"]
            return site.start(name, *words, CUDA_VISIBLE_DEVICES=str(gpu))

        start("first", 0).wait_for_output("takes cuda jobs")
        second, other, absent = start("second", 0), start("other", 1), start("absent", 2)
        assert second.wait() == 1 and "another runner has this GPU" in second.output
        assert absent.wait() == 1 and "no CUDA-capable device" in absent.output
        other.wait_for_output("takes cuda jobs")
        site.processes["first"].kill()
        second.start().wait_for_output("takes cuda jobs")
