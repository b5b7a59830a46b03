"""Records greedy output and top-k logprobs under the point's load."""

from launchers.quality.asking import under_load
from launchers.quality.prompts import READING, messages, shuffled
from launchers.quality.verdict import Verdict, could_not_run
from launchers.subject import Subject
from sweeps.evidence import RECORDED
from sweeps.run import write
from sweeps.spec.quality import Parity


def record(subject: Subject, settings: Parity) -> Verdict:
    prompts = shuffled(settings.prompts or READING, subject.cell.workload.seed)[: settings.count]
    fields = (
        {"logprobs": True, "top_logprobs": settings.top_k} if subject.cell.engine.dialect.logprobs else {}
    )
    chats = [messages(prompt, subject.run) for prompt in prompts]
    outputs = under_load(subject, chats, None, max_tokens=settings.max_tokens, **fields)
    write(subject.folder / "parity.json", outputs)
    if error := next((output.error for output in outputs if output.error), None):
        hint = " (if the server has no logprobs, set engine.dialect.logprobs to false)" * ("logprob" in error)
        return could_not_run("parity", error[:200] + hint)
    return Verdict(RECORDED)
