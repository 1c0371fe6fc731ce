"""What vLLM's parsers lose of real models' outputs, and what the proxy cures: python -m benchmarks.canitoolcall

Each whole output in the canitoolcall package is dictated to the lab, unary and streamed, directly and through the
default proxy. A play is wrong if its calls or its text are not those that the package expects. The lab answers a second
try with the same output, so only a cure that needs no new sample can succeed here.

vLLM chooses Mistral's form of a call by the tokenizer, and the lab has one stand-in. Outputs of older Mistral models
therefore meet the wrong parser here, which they would not with their own tokenizer.
"""

import argparse
import asyncio
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
from canitoolcall.fixtures import Expected, Fixture, load_families, load_fixtures

from swarm import Endpoint, ProxySettings, serve_proxy
from swarm.engines import Engine, LabEngine, start_engine
from swarm.formats import FORMATS, Format, reader_of
from swarm.formats.detection import detect_format
from swarm.importers.capture import REQUEST_FILE
from swarm.lab.parsers import usual_parsers
from swarm.lab.script import Dictation
from swarm.wire import Reply, assemble, parse_arguments
from swarm.wire.apis import CHAT
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode
from swarm.wire.token_sources import VllmTokens

ROUTES = ("direct", "proxy")
_AT_ONCE = 8
_PARSER_IS_NEWER = ("deepseek-v4.1",)
"""The default release of vLLM cannot serve these."""


def playable_fixtures() -> dict[str, list[Fixture]]:
    """By the shipped format of their model, for those that the lab can serve."""
    groups = defaultdict(list)
    for fixture in load_fixtures():
        format = detect_format(fixture.reference_model)
        if format and usual_parsers(format).tool and fixture.expected and "truncated" not in fixture.tags:
            groups[format.name].append(fixture)
    return {name: fixtures for name, fixtures in groups.items() if name not in _PARSER_IS_NEWER}


def fault_of(reply: Reply, expected: Expected) -> str:
    """What is wrong with a reply. Empty if nothing is."""
    if reply.error or reply.cut:
        return f"failed: {reply.error or reply.cut}"
    calls = [(call.name, parse_arguments(call.arguments)) for call in reply.calls]
    if calls != [(call.name, call.arguments) for call in expected.tool_calls]:
        return f"calls: {[(call.name, call.arguments) for call in reply.calls]}"
    return "" if reply.text.strip() == (expected.content or "").strip() else f"text: {reply.text!r}"


async def request_for(fixture: Fixture, prompt: str, format: Format, lab: VllmTokens, model: str) -> Json:
    """The lab's template may open the thinking where the model's leaves that to the model, or the reverse."""
    reader, output = reader_of(format), fixture.raw_output
    thinks = reader.shows_thinking(output, prompt)
    request = {
        "model": model,
        "messages": [{"role": "user", "content": "Go on."}],
        "chat_template_kwargs": {"enable_thinking": thinks, "thinking": thinks},
    } | ({"tools": list(fixture.tools)} if fixture.tools else {})
    if thinks and format.thinking:
        lab_opens = reader.prompt_state(str(await lab.prompt_text(request))) == "opens"
        if lab_opens and output.lstrip().startswith(opening := format.thinking.open.strip()):
            output = output.lstrip().removeprefix(opening).removeprefix("\n")
        elif not lab_opens and reader.prompt_state(prompt) == "opens":
            output = format.thinking.open + output
    return request | {"messages": [{"role": "user", "content": Dictation(output).as_word()}]}


async def play(engine: Engine, format: Format, fixtures: list[Fixture], route: str, out: Path) -> dict[str, str]:
    """The fault of each play, by its name. The wrong ones are saved as captures."""
    usual_prompts = {
        model.repo: model.default_generation_prompt
        for family in load_families().values()
        for model in family.reference_models
    }
    faults, turns = {}, asyncio.Semaphore(_AT_ONCE)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(Endpoint(engine.url, None)))
        lab = VllmTokens(client)
        if route == "proxy":
            proxy = await stack.enter_async_context(serve_proxy(client.endpoint, ProxySettings()))
            client = await stack.enter_async_context(Client(Endpoint(proxy.url, None)))

        async def play_one(fixture: Fixture, stream: bool) -> None:
            assert fixture.expected and engine.model
            prompt = fixture.generation_prompt or usual_prompts[fixture.reference_model] or ""
            name = f"{fixture.id.replace('/', '-')}-{'stream' if stream else 'unary'}"
            async with turns:
                request = await request_for(fixture, prompt, format, lab, engine.model) | {"stream": stream}
                faults[name] = fault_of(assemble(await client.send(CHAT.name, encode(request))), fixture.expected)
                if faults[name]:
                    await save_capture(out / route / name, request, client, lab)

        await asyncio.gather(*(play_one(fixture, stream) for fixture in fixtures for stream in (False, True)))
    return dict(sorted(faults.items()))


async def save_capture(folder: Path, request: Json, client: Client, lab: VllmTokens) -> None:
    """Play it once more, with its raw tokens."""
    exchange = await client.send(CHAT.name, encode(request | lab.asking(CHAT)))
    reply = assemble(exchange)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / REQUEST_FILE).write_bytes(exchange.request)
    (folder / ("response.sse" if request["stream"] else "response.json")).write_bytes(exchange.response)
    for name, ids in (("generated.txt", reply.token_ids), ("prompt-tail.txt", reply.last_prompt_tokens(16))):
        (folder / name).write_text(await lab.decode(ids or [], reply.model) or "", encoding="utf-8")


def report(out: Path, names: list[str]) -> None:
    counts = {name: Counter[str]() for name in names}
    for name in names:
        files = [out / f"{name}.{route}.json" for route in ROUTES]
        direct, proxied = (msgspec.json.decode(file.read_bytes()) if file.exists() else {} for file in files)
        for play_name, fault in direct.items():
            counts[name].update(["plays", "wrong"] if fault else ["plays"])
            if play_name in proxied and bool(fault) != bool(proxied[play_name]):
                counts[name]["cured" if fault else "spoiled"] += 1
    columns = ("plays", "wrong", "cured", "spoiled")
    print(f"{'':16}" + "".join(f"{column:>9}" for column in columns))
    for name, count in [*counts.items(), ("all", sum(counts.values(), Counter[str]()))]:
        print(f"{name:16}" + "".join(f"{count[column]:9}" for column in columns))


def main() -> None:
    groups = playable_fixtures()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/canitoolcall"), help="a later run goes on from here")
    parser.add_argument("--dialect", action="append", choices=list(groups), help="default: all")
    parser.add_argument("--route", action="append", choices=ROUTES, help="default: both")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    names = arguments.dialect or sorted(groups)
    for name in names:
        files = {route: arguments.out / f"{name}.{route}.json" for route in arguments.route or ROUTES}
        if due := [route for route, file in files.items() if not file.exists()]:
            with start_engine(LabEngine(dialect=name)) as engine:
                for route in due:
                    faults = asyncio.run(play(engine, FORMATS[name], groups[name], route, arguments.out))
                    files[route].write_bytes(msgspec.json.format(msgspec.json.encode(faults)))
    report(arguments.out, names)


if __name__ == "__main__":
    main()
