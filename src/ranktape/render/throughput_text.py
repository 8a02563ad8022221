"""The sentences on throughput and requests, for the text and the page."""

from collections.abc import Iterator

from ranktape.analysis.report import Report, Requests
from ranktape.util.wording import counted, duration


def throughput_sentences(report: Report) -> Iterator[str]:
    if throughput := report["throughput"]:
        rates = (throughput["samples_per_s"], "samples"), (throughput["tokens_per_s"], "tokens")
        listed = " and ".join(f"{_amount(rate)} {unit}" for rate, unit in rates if rate is not None)
        yield f"The steps train on {listed} a second, as inferred from the batches' shapes."
    if requests := report["requests"]:
        yield _requests(requests)


def _requests(requests: Requests) -> str:
    parts = []
    for phase, ms, tokens, noun in (
        ("prefill", requests["prefill_ms"], requests["prompt_tokens"], "prompt"),
        ("decode", requests["decode_ms"], requests["new_tokens"], "new"),
    ):
        words = [] if ms is None else [f"{phase} {duration(ms * 1e6)}"]
        words += [] if tokens is None else [f"{_amount(tokens)} {noun} tokens"]
        parts += [" for ".join(words)] if words else []
    whole = f"{counted(requests['count'], 'request')} to generate(), with a mean of "
    whole += duration(requests["mean_ms"] * 1e6)
    return f"{whole}: {', '.join(parts)}." if parts else f"{whole}."


def _amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
