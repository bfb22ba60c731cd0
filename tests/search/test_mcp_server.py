import sys

import anyio
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection
from mcp import Client, StdioServerParameters

from search.models import RunState
from tests.support import runs
from tests.support.kernels import kernel
from tests.support.model import scripted_reply


@pytest.fixture
def server(transactional_db, tmp_path):
    """The real command, on the test's database."""
    (tmp_path / "kernelweb.sqlite3").symlink_to(connection.settings_dict["NAME"])
    arguments = ["-m", "kernelweb", "mcp", "--data", str(tmp_path)]
    return StdioServerParameters(command=sys.executable, args=arguments)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def answer_every_prompt(client, run_id):
    while not (await call(client, "get_run", run_id=run_id))["run"]["ended"]:
        while claim := (await call(client, "claim_prompt", run_id=run_id))["claim"]:
            answer = {"reply": scripted_reply(claim["prompt"]), "attempt": claim["attempt"], "model": "mine"}
            assert (await call(client, "answer_prompt", prompt_id=claim["id"], **answer))["state"] == "used"
        assert await sync_to_async(runs.run_jobs)()


async def session(server, run_id):
    async with Client(server) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert not [name for name in tools if "operator" in name or "approve" in name]
        assert [run["id"] for run in (await call(client, "list_runs"))["result"]] == [run_id]

        claim = (await call(client, "claim_prompt"))["claim"]
        refusal = await client.call_tool("answer_prompt", {"prompt_id": claim["id"], "reply": "Mine."})
        assert refusal.is_error and "has claimed" in refusal.content[0].text
        await call(client, "release_prompt", prompt_id=claim["id"], attempt=claim["attempt"])
        assert [prompt["state"] for prompt in (await call(client, "list_prompts"))["result"]] == ["open"]
        await answer_every_prompt(client, run_id)

        branch = await call(client, "submit_kernel", run_id=run_id, source=kernel(0.4), wait_s=0)
        assert branch["verdict"] is None and "runner" in branch["waiting_for"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(sync_to_async(runs.run_jobs))
            verdict = (await call(client, "read_verdict", branch_id=branch["id"], wait_s=120))["verdict"]
        assert (verdict["status"], verdict["stage"], verdict["speedup"]) == ("ok", "confirm", 5)
        assert (await call(client, "read_kernel", branch_id=branch["id"]))["result"] == kernel(0.4)
        assert "no branch 999" in (await client.call_tool("read_verdict", {"branch_id": 999})).content[0].text


def test_a_client_over_stdio_answers_a_whole_run_and_has_its_own_kernel_judged(server):
    run = runs.admitted_run(rounds=1)
    async_to_sync(session)(server, run.pk)
    run.refresh_from_db()
    assert (run.state, run.best.speedup, run.best.origin) == (RunState.FINISHED, 5, "person")
    assert set(run.exchanges.values_list("model", flat=True)) == {"mine"}
