"""The commands that put a model to work."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import resight
from resight.cli.flags import Json, OwnBackbone, Switch, call, spread
from resight.cli.output import say, show_json, show_table
from resight.cli.progress import listening
from resight.config.options import Enrolling, Searching, Verifying
from resight.errors import counted, some_of

Model = Annotated[Path, Parameter(help="A run folder, or an exported .onnx file.")]
GalleryFile = Annotated[
    Path | None,
    Parameter(help="A gallery file. The default is the run's own, which starts with its data."),
]
Far = Annotated[
    float | None,
    Parameter(
        help="The share of strangers that may be matched: 0.01, unless --threshold is given. "
        "1 always answers."
    ),
]
Least = Annotated[float | None, Parameter(help="The least probability for a match, such as 0.9.")]

_GROUPS_SHOWN = 20
_PAIR_WORDS = {"match": "Same", "unsure": "Unsure", "unknown": "Different"}


def enroll(
    run: Model,
    /,
    *photos: Path,
    name: str | None = None,
    gallery: GalleryFile = None,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[Enrolling | None, spread("Options")] = None,
) -> None:
    """Add individuals to a gallery. It needs no further training.

    Args:
        photos: Photos or folders, with --name. Or else labelled DATA, as for train.
        name: Whose they all are.
    """
    done = call(resight.enroll, locals())
    if json:
        return show_json(asdict(done))
    repeats = f" {done.repeats:,} were there already." if done.repeats else ""
    repeats += f" {done.moved:,} moved here from another name." if done.moved else ""
    holds = f"{counted(done.items, 'item')} of {counted(done.identities, 'identity')}"
    return say(f"Added {done.added:,}.{repeats} {done.gallery} holds {holds}.")


def search(
    run: Model,
    /,
    *photos: Path,
    gallery: GalleryFile = None,
    k: int = 5,
    far: Far = None,
    threshold: Least = None,
    where: Annotated[list[str] | None, Parameter(negative="")] = None,
    why: Path | None = None,
    exact: Switch = False,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[Searching | None, spread("Options")] = None,
) -> None:
    """Say who is in each photo: a match, unsure, or unknown, with the likeliest individuals.

    Args:
        photos: Photos, folders of them, or a table, which can give boxes and encounters.
        k: How many individuals to list.
        where: Search only the items with this value in a column, as in side=left. A heading alone
            stands for each photo's own value. It can be repeated.
        why: A new folder, for a picture of the matching points of each photo and candidate.
        exact: Pass over the gallery's index, if it has one.
    """
    found = call(resight.search, locals())
    if json:
        answers = [answer.summary() for answer in found.answers]
        return show_json(asdict(replace(found, answers=[])) | {"answers": answers})
    for answer in found.answers:
        say(f"{answer.probe}: {answer.name if answer.known else answer.decision}", style="bold")
        if lines := [
            f"  {_chance(each.probability):>4}  {each.name}" for each in answer.candidates
        ]:
            say("\n".join(lines))
    tally = Counter(answer.decision for answer in found.answers)
    return say(
        f"Among {counted(found.identities, 'identity')}: {tally['match']:,} matched, "
        f"{tally['unsure']:,} unsure, and {tally['unknown']:,} unknown."
    )


def _chance(probability: float) -> str:
    """No calibration can show certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def verify(
    run: Model,
    first: Path,
    second: Path,
    /,
    *,
    far: Far = None,
    threshold: Least = None,
    why: Path | None = None,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[Verifying | None, spread("Options")] = None,
) -> None:
    """Say whether two photos are of one individual.

    Args:
        first: A photo.
        second: Another.
        why: A new .jpg file, for a picture of the two with their matching points joined.
    """
    found = call(resight.verify, locals())
    if json:
        return show_json(asdict(found))
    return say(
        f"{_PAIR_WORDS[found.decision]}: the probability that they are one individual is "
        f"{_chance(found.probability)}, and their score is {found.score:.3f}."
    )


def cluster(
    run: Model,
    /,
    *photos: Path,
    out: Path | None = None,
    gallery: Path | None = None,
    threshold: float | None = None,
    overwrite: Switch = False,
    backbone: OwnBackbone = None,
    json: Json = False,
    options: Annotated[Searching | None, spread("Options")] = None,
) -> None:
    """Group unlabelled photos into individuals, and find duplicates.

    Args:
        photos: Photos, folders of them, or a table, which can give boxes.
        out: A CSV file to write, with each photo's group.
        gallery: Start from the names in this gallery file, or in the run's own if it is RUN.
        threshold: The mean cosine at which groups join. Higher gives more and purer groups.
        overwrite: Replace that file if it exists.
    """
    found = call(resight.cluster, locals())
    if json:
        return show_json(asdict(found))
    groups = zip(found.names, found.groups[:_GROUPS_SHOWN], strict=False)
    rows = (["new" if name is None else name, len(own), own[0]] for name, own in groups)
    show_table(["Individual", "Photos", "First"], rows)
    for copies in found.duplicates[:_GROUPS_SHOWN]:
        say(f"Copies: {some_of(copies)}")
    return say(
        f"{counted(len(found.groups), 'group')} at a threshold of {found.threshold:.2f}, and "
        f"{counted(len(found.duplicates), 'set')} of copies. "
        + (f"All are in {out}." if out else "To list every photo, give --out FILE.csv.")
    )


def export(
    run: Path,
    /,
    *,
    out: Path | None = None,
    int8: Annotated[Switch, Parameter(name="--int8")] = False,
    overwrite: Switch = False,
    backbone: OwnBackbone = None,
    json: Json = False,
) -> None:
    """Write the model as one ONNX file, with its preprocessing and thresholds.

    Args:
        run: A run folder.
        out: The .onnx file. The default is in the run folder.
        int8: Quantise it, and measure what that costs in mAP. It needs the run's data.
        overwrite: Replace that file if it exists.
    """
    done = call(resight.export, locals())
    if json:
        return show_json(asdict(done))
    if done.map is not None and done.int8_map is not None:
        say(f"int8 takes the test mAP from {100 * done.map:.1f} to {100 * done.int8_map:.1f}.")
    checked = f"In float32 its cosine with PyTorch's embeddings is {done.cosine:.6f}."
    return say(f"Wrote {done.path} ({done.bytes / 1e6:.1f} MB). {checked}")


def serve(
    run: Model,
    /,
    *,
    gallery: GalleryFile = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    far: Far = None,
    threshold: Least = None,
    device: str | None = None,
    backbone: OwnBackbone = None,
    json: Json = False,
) -> None:
    """Answer searches over HTTP, with a page to drop photos on.

    Args:
        host: The address to listen on. Any but loopback needs a token of your own.
        port: 0 picks a free one.
        token: A secret that clients must send. RESIGHT_TOKEN keeps it from other accounts. The
            default is a new one, in the printed link.
        device: A torch device, such as cpu or cuda:1.
    """
    flags = {name: value for name, value in locals().items() if name != "json"}
    with ExitStack() as starting:
        listener = starting.enter_context(listening())

        def ready(url: str) -> None:
            starting.close()  # the progress bar
            show_json({"url": url}) if json else say(f"Serving at {url}")

        resight.serve(**flags, on_event=listener, on_ready=ready)
