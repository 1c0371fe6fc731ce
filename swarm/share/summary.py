"""The bundle's README.md. It is made from the replaced attempts alone."""

import re
from collections.abc import Iterable, Sequence

from swarm.diagnose import CAUSE_MEANINGS, JudgedAttempt
from swarm.importers.bundle import NO_TOKEN_IDS, REPLAY_WARNING, BundleManifest, SharedAttempt
from swarm.record import SCRIPTED_NOTICE
from swarm.render.attempt import as_markdown
from swarm.text import fenced, inline_code, printable
from swarm.wire.engine_signs import engine_in

REPLACED = (
    "Each word and number in prompts, messages, reasoning, tool names, arguments, results, paths, metadata and errors "
    "is replaced by a random stand-in of the same length. Within one attempt a word has the same stand-in in the "
    "conversation, the reply and the raw output, but each system prompt, tool description and tool result has "
    "stand-ins of its own. Every token id becomes -1, since ids decode to the text. Images, files and signatures "
    "become one blank picture. Agents are numbered, and an unknown word in a model's name becomes `x`. The endpoint, "
    "the run's settings, logprobs, the bounds and patterns of schemas, and all fields that swarm does not know are "
    "left out. A bundle holds no HTTP header, and no healthy reply."
)
KEPT = (
    "The bundle keeps roles and their order, punctuation, white space, escapes, zeros and the model's markers. About "
    "80 words of which markers and JSON are made, such as `think`, `open`, `name`, `key` and `true`, stay wherever "
    "they stand. It also keeps the form and the counter of each call id, the shape of schemas, the places where a "
    "stream was cut, finish reasons, stop tokens, sampling settings, token counts, the dates and times of requests, "
    "the server's version, the model's family and format, the names of a proxy's repairs, and the few words of an "
    "error that show its cause. Valid JSON stays valid, and broken JSON stays broken."
)
LIMITS = (
    "This is not encryption: lengths, punctuation and repeated words still show. A reader can tell code from prose "
    "and recognise a text that they already have. With effort they can guess common words, small numbers and whole "
    "ordinary sentences. The letters of a name, a key or a password are gone, but its length shows."
)

_LONGEST_OUTPUT = 600
_FINGERPRINT = re.compile(rb'"system_fingerprint": ?"(?:vllm-)?(b?\d[\w.]*)')
_RESTATED = "Some replies were written from a client's notes, so they show no deltas."
_COMMANDS = """\
swarm inspect BUNDLE.zip
swarm inspect BUNDLE.zip --show 1
swarm isolate BUNDLE.zip --endpoint URL --model NAME"""


def summary_of(manifest: BundleManifest, judged: Sequence[JudgedAttempt]) -> str:
    """`judged` are the bundle's attempts, in its order."""
    pairs = list(zip(manifest.attempts, judged, strict=True))
    firsts = {(shared.symptom, shared.cause): (shared, each) for shared, each in reversed(pairs)}
    parts = [
        "# Failed replies, with their text replaced",
        f"This bundle holds {manifest.extent}. Each has the symptom and the cause that its original had.",
        "\n".join(_origin(manifest, judged)),
        SCRIPTED_NOTICE if any(run.info.scripted for run in manifest.runs) else "",
        "## Verdicts",
        "\n".join(_counts(manifest)),
        *(part for pair in sorted(firsts.values(), key=lambda pair: pair[0].number) for part in _example(*pair)),
        "## How to read it",
        fenced(_COMMANDS),
        f"{NO_TOKEN_IDS} {REPLAY_WARNING} The requests and replies are plain files in `attempts/`.",
        _RESTATED if any(shared.restated for shared in manifest.attempts) else "",
        "## What was replaced",
        REPLACED,
        "## What was kept",
        f"{KEPT} {LIMITS}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _origin(manifest: BundleManifest, judged: Sequence[JudgedAttempt]) -> Iterable[str]:
    infos = [run.info for run in manifest.runs]
    bodies = [exchange.response for each in judged if (exchange := each.attempt.exchange())]
    fingerprints = [found[1].decode() for found in map(_FINGERPRINT.search, bodies) if found]
    facts: dict[str, Sequence[str | None]] = {
        "Engine, by the fields of its replies": list(map(engine_in, bodies)),
        "Version": [*(info.server_version for info in infos), *fingerprints],
        "Model": [*(info.model for info in infos), *(each.attempt.reply.model for each in judged)],
        "API": [shared.api for shared in manifest.attempts],
        "Kind of record": [f"{info.kind} {info.settings.get('client_version', '')}" for info in infos],
        "Version of swarm": [manifest.swarm_version],
    }
    for name, values in facts.items():
        yield f"- {name}: {', '.join(map(inline_code, dict.fromkeys(filter(None, values)))) or 'not recorded'}"


def _counts(manifest: BundleManifest) -> Iterable[str]:
    yield "| Symptom | Cause | Meaning | In the record | In this bundle | Left out by a check |"
    yield "|---|---|---|--:|--:|--:|"
    for count in manifest.counts:
        verdict = f"`{count.symptom}` | `{count.cause}` | {CAUSE_MEANINGS[count.cause]}"
        yield f"| {verdict} | {count.attempts:,} | {count.shared:,} | {count.left_out:,} |"


def _example(shared: SharedAttempt, judged: JudgedAttempt) -> Iterable[str]:
    yield f"### Attempt {shared.number}: `{shared.symptom}`, `{shared.cause}`"
    yield fenced(printable(judged.verdict.evidence, _LONGEST_OUTPUT))
    yield from as_markdown(judged.attempt, _LONGEST_OUTPUT)
