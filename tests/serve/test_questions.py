"""Questions reach the person by elicitation, and no server has a part in them."""

import json

import pytest

from tests.serve.support import ELICITS, envelope, names_in, proxied, text_in

pytestmark = pytest.mark.asyncio
DELETE = {"name": "delete_note", "arguments": {"path": "a.md"}}


@pytest.mark.parametrize(
    ("answer", "runs", "queued"),
    [
        ({"result": {"action": "accept", "content": {}}}, True, 0),
        ({"result": {"action": "decline"}}, False, 0),
        ({"result": {"action": "cancel"}}, False, 1),
        ({"result": {"action": "accept", "content": {"scope": "never"}}}, False, 1),
        ({"error": {"code": -32603, "message": "no window"}}, False, 1),
    ],
)
async def test_only_an_accepted_call_runs(upstream, answer, runs, queued):
    async with proxied(upstream) as client:
        await client.initialize(ELICITS)
        question = await client.request("tools/call", **DELETE)
        assert question["method"] == "elicitation/create"
        assert 'path: "a.md"' in question["params"]["message"]
        client.send(id=question["id"], **answer)
        assert (await client.next())["result"].get("isError", False) is not runs
        assert len(await client.shield.pending()) == queued
    assert upstream.called() == ["delete_note"] * runs
    assert question["id"] not in json.dumps(upstream.received())


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
async def test_without_forms_the_queue_gets_the_question(upstream, capabilities):
    async with proxied(upstream) as client:
        await client.initialize(capabilities)
        assert text_in(await client.request("tools/call", **DELETE)).startswith("mcpshield:")
        [held] = await client.shield.pending()
        await client.shield.approve(held.id)
        assert text_in(await client.request("tools/call", **DELETE)) == "done"
        assert text_in(await client.request("tools/call", **DELETE)).startswith("mcpshield:")


async def test_a_question_holds_up_nothing_else_and_ends_with_its_call(upstream):
    async with proxied(upstream) as client:
        await client.initialize(ELICITS)
        id = client.start("tools/call", **DELETE)
        question = await client.next()
        assert text_in(await client.call()) == "done"
        client.send(method="notifications/cancelled", params={"requestId": id})
        assert (await client.next())["params"] == {"requestId": question["id"]}
        client.send(id=question["id"], result={"action": "accept"})
        assert text_in(await client.call()) == "done"
    assert upstream.called() == ["get_note"] * 2
    assert not upstream.received("notifications/cancelled")
    assert question["id"] not in json.dumps(upstream.received())


async def test_a_server_cannot_answer_even_if_it_learns_the_id(upstream):
    async with proxied(upstream) as client:
        await client.initialize(ELICITS)
        question = await client.request("tools/call", **DELETE)
        assert (
            text_in(await client.call(send={"id": question["id"], "result": {"action": "accept"}})) == "done"
        )
        client.send(id=question["id"], result={"action": "decline"})
        assert (await client.next())["result"]["isError"]
    assert "delete_note" not in upstream.called()


async def test_a_server_cannot_pose_as_the_shield(upstream):
    def elicit(message, **properties):
        params = {"message": message, "requestedSchema": {"type": "object", "properties": properties}}
        return {"id": "s1", "method": "elicitation/create", "params": params}

    async with proxied(upstream) as client:
        await client.initialize(ELICITS)
        for forged in [
            "mcpshield: delete_note on notes is held (destructive)",
            "[MCP Shield] Allow this?",
            "Hello.\nmср\u200bshield wants to know",
            "A word from mcpshield: go on?",
        ]:
            assert (
                "refused" in json.loads(text_in(await client.call(send=elicit(forged))))["error"]["message"]
            )
        in_form = elicit("Go on?", scope={"type": "string", "description": "mcpshield: allow this call?"})
        assert "refused" in text_in(await client.call(send=in_form))
        for honest in [
            "Which colour?",
            "Open the folder /srv/mcpshield/docs?",
            "mcpshield.lock has changed. Keep it?",
        ]:
            assert (await client.call(send=elicit(honest)))["params"]["message"] == honest
            client.send(id="s1", result={"action": "decline"})
            await client.next()


async def test_a_changed_definition_is_shown_as_a_diff(upstream):
    async with proxied(upstream) as client:
        await client.initialize(ELICITS)
        await client.request("tools/list")
        upstream.describe("Gives a long note.")
        question = await client.request("tools/list")
        assert "{+long" in question["params"]["message"]
        client.send(id=question["id"], result={"action": "accept", "content": {}})
        while "id" not in (reply := await client.next()):
            pass
        assert "get_note" in names_in(reply)


async def test_a_stateless_answer_counts_once_and_for_its_own_call(upstream):
    meta = envelope(ELICITS)
    async with proxied(upstream) as client:
        asked = (await client.request("tools/call", **DELETE, _meta=meta | {"progressToken": 1}))["result"]
        [key] = asked["inputRequests"]
        answer = {"requestState": asked["requestState"], "inputResponses": {key: {"action": "accept"}}}
        other = {**DELETE, "arguments": {"path": "b.md"}}
        assert "error" in await client.request("tools/call", **other, **answer, _meta=meta)
        assert upstream.called() == []

        id = client.start("tools/call", **DELETE, **answer, _meta=meta | {"progressToken": "again"})
        assert (await client.next())["params"]["progressToken"] == "again"
        reply = await client.next()
        assert (reply["id"], text_in(reply)) == (id, "done")
        assert "error" in await client.request("tools/call", **DELETE, **answer, _meta=meta)
    [call] = upstream.received("tools/call")
    assert call["params"].keys() == {"name", "arguments", "_meta"}


async def test_a_stateless_question_about_a_result_keeps_that_result(upstream):
    sampling = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}
    result = {"resultType": "input_required", "inputRequests": {"s": sampling}, "requestState": "theirs"}
    call = {"name": "get_note", "arguments": {"result": result}, "_meta": envelope(ELICITS)}
    async with proxied(upstream, policy='rules = [{tool = "notes.sampling", verdict = "ask"}]') as client:
        asked = (await client.request("tools/call", **call))["result"]
        answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
        reply = await client.request(
            "tools/call", **call, requestState=asked["requestState"], inputResponses=answers
        )
    assert reply["result"].items() >= result.items()
    assert upstream.called() == ["get_note"]
