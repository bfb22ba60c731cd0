import os
import subprocess
import sys
from pathlib import Path

from gpu_runner.contracts import Target
from tests.search.export.packages import CASES, device_of, write_package


def test_pickles_and_compile_caches_outlast_an_upgrade_that_moves_the_shapes(tmp_path):
    narrow, device = {"columns": "32"}, device_of(Target.CPU)
    script = [sys.executable, Path(__file__).parent / "upgrading_script.py", tmp_path / "model.pt"]
    for version, sizes in {"old": [{}], "new": [narrow, {}]}.items():
        site = tmp_path / version
        write_package(site, CASES / "affine.py", CASES / "affine.cpp", device, sizes, "kw_affine")
        env = os.environ | {"PYTHONPATH": str(site), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(script, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
