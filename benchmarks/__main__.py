"""The benchmark's command line."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks import floors, machine, report, vectors
from benchmarks.ceilings import Ceilings
from benchmarks.options import Options
from benchmarks.results import Race, Section
from benchmarks.suites import SUITES

_PEER_SETTINGS = {
    # JAX would take most of the GPU's memory for itself.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # torch would start a compiler process for each core while others are being timed.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def _choice(flag, names, what):
    choices = click.Choice(list(dict.fromkeys(names)), case_sensitive=False)
    text = f"Run only this {what}. May be repeated."
    return click.option(flag, f"{what}s", type=choices, multiple=True, help=text)


@click.command()
@_choice("--suite", SUITES, "suite")
@_choice("--workload", (name for suite in SUITES.values() for name in suite.workloads), "workload")
@_choice("--peer", (name for suite in SUITES.values() for name in suite.peers), "peer")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply the number of elements by this. The targets are for 1.",
)
@click.option("--rounds", type=click.IntRange(1), help="Timed calls for each contestant.")
@click.option("--pause", type=click.FloatRange(0), help="Seconds to wait before each timed call.")
@click.option(
    "--vectors",
    "width",
    type=click.Choice(["native", "avx2"]),
    default="native",
    help="Hold abreast and its peers to these instructions on the CPU.",
)
@click.option("--no-floors", is_flag=True, help="Save the seconds that measuring ceilings takes.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / "results",
    help="The folder for results.md, results.json and results.png. [default: benchmarks/results]",
)
def main(suites, width, no_floors, out, **chosen):
    """Time abreast beside the peers that are installed.

    The exit status is 1 if abreast fails or gives a wrong result, but not if it is slow.
    """
    if width == "avx2" and not vectors.are_narrowed():
        if "+avx2" not in vectors.processor()[1]:
            raise click.UsageError("this processor has no AVX2")
        vectors.restart_narrowed()
    vectors.tell_abreast()
    for name, value in _PEER_SETTINGS.items():
        os.environ.setdefault(name, value)
    options = Options(**chosen)
    wanted = [SUITES[name] for name in dict.fromkeys(suites or SUITES)]
    wanted = [suite for suite in wanted if any(map(options.wants, suite.workloads))]
    if not wanted:
        raise click.UsageError("those suites have none of those workloads")
    out.mkdir(parents=True, exist_ok=True)
    setting = machine.describe() | {"scale": f"{options.scale:g}", "vectors": width}
    ceilings, sections = Ceilings(), []
    for suite in wanted:
        sections.append(section := Section(suite.name, suite.title, suite.method))
        for result in suite.run(options, section):
            if isinstance(result, Race) and result.work and not no_floors:
                result.floor = floors.floor(result.work, result.place, ceilings.rates)
            (section.races if isinstance(result, Race) else section.checks).append(result)
            click.echo(f"[{suite.name}] {report.headline(result)}", err=True)
            _write(out, setting, ceilings, sections)  # A run that is cut short keeps what it found.
    _write(out, setting, ceilings, sections)
    _draw(out / "results.png", sections)
    click.echo(report.as_markdown(setting, ceilings, sections))
    click.echo(f"Written to {out}", err=True)
    sys.exit(0 if all(section.is_sound for section in sections) else 1)


def _write(out, *run):
    (out / "results.md").write_text(report.as_markdown(*run), encoding="utf-8")
    (out / "results.json").write_text(report.as_json(*run), encoding="utf-8")


def _draw(path, sections):
    path.unlink(missing_ok=True)
    path.with_name("sizes.png").unlink(missing_ok=True)
    if find_spec("matplotlib"):
        from benchmarks import chart, size_chart

        panels = [(each.title, f"suite {each.name}", each.races) for each in sections]
        chart.draw(panels, path, with_targets=True)
        size_chart.draw(path.with_suffix(".json"))
    else:
        click.echo("Skipped the chart: matplotlib is not installed", err=True)


if __name__ == "__main__":
    main()
