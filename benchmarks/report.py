"""Store the results in docs/benchmark-results.json, and derive the page's tables and its chart."""

import json
import platform
import re

from joblib import cpu_count
from llvmlite.binding import get_host_cpu_name
from matplotlib.figure import Figure
from psutil import virtual_memory

from benchmarks import ROOT
from benchmarks.comparison import SHORT_FIT_SECONDS
from benchmarks.environments import PEER_PYTHON
from benchmarks.groups import DOCUMENTED_GROUPS
from benchmarks.peers import format_versions, get_peer_worker
from benchmarks.timing import format_duration

PAGE_PATH = ROOT / "docs" / "benchmarks.md"
RESULTS_PATH = ROOT / "docs" / "benchmark-results.json"
CHART_PATH = ROOT / "docs" / "images" / "benchmarks.png"
DISTRIBUTIONS = (
    "numba numpy scipy scikit-learn scikit-learn-intelex glum snapml statsmodels river faiss-cpu"
    " superkmeans pandas polars vowpalwabbit dask dask-ml"
)
HEADLINE_GROUPS = "linear", "classifiers", "clusters", "frames"
OTHER_HEADLINE_CASES = "one row of 20|SGD.*(1M x 20|250k x 60k)|^Ridge|^Lasso path|fit, CSV"
COLORS = {"at least 2x": "#0072b2", "1x to 2x": "#e69f00", "slower": "#d55e00"}


def describe_machine():
    names = DISTRIBUTIONS.split()
    text = (
        f"Measured on {cpu_count()} cores ({platform.machine()}, {get_host_cpu_name()}) and"
        f" {virtual_memory().total / 2**30:.0f} GiB, with {format_versions(names)}."
    )
    if PEER_PYTHON.exists():
        versions = get_peer_worker().call_function(format_versions, names)
        text += f" The peers' subprocess had {versions}."
    return text


def load_results():
    return json.loads(RESULTS_PATH.read_text("utf-8")) if RESULTS_PATH.exists() else {}


def store_records(group, case_names, name, records):
    """Replace the records of the case `name`, and drop those of cases not in `case_names`."""
    results = load_results() | {"machine": describe_machine()}
    kept = [r for r in results.get(group, []) if r["case"] in case_names and r["case"] != name]
    results[group] = sorted(kept + records, key=lambda record: case_names.index(record["case"]))
    ordered = {key: results[key] for key in ("machine", *DOCUMENTED_GROUPS) if key in results}
    RESULTS_PATH.write_text(json.dumps(ordered, indent=1, ensure_ascii=False) + "\n", "utf-8")


def list_races(results):
    """Return each group's comparisons with peers. A goal below 1x is one with Steepest itself."""
    races = {
        group: [record for record in results.get(group, []) if record.get("goal", 0) >= 1]
        for group in DOCUMENTED_GROUPS
    }
    return {group: records for group, records in races.items() if records}


def format_table(header, rows):
    lines = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
    return "\n".join(lines)


def format_race(record):
    peer = f"{record['peer']}, {format_duration(record['peer_seconds'])}"
    return record["case"], format_duration(record["seconds"]), peer, f"{record['speedup']:.1f}x"


def update_page():
    results = load_results()
    races = [*records for records in list_races(results).values()]
    header, limit_names = ["Case", "Steepest", "Fastest peer", "Speedup"], ["Floors", "Serial"]
    limits = {record["case"]: record for record in results.get("hardware", [])}
    headline = [
        (*format_race(race), *(limits.get(race["case"], {}).get(name, "") for name in limit_names))
        for group, records in list_races(results).items()
        for race in records
        if group in HEADLINE_GROUPS or re.search(OTHER_HEADLINE_CASES, race["case"])
    ]
    absent = ", ".join(f"`{group}`" for group in DOCUMENTED_GROUPS if group not in results)
    losses = sorted((race for race in races if race["speedup"] < 1), key=lambda r: r["seconds"])
    sections = {
        "machine": results["machine"],
        "count": (
            f"Of {len(races)} races, Steepest is at least twice as fast as the fastest peer in"
            f" {sum(race['speedup'] >= 2 for race in races)}, and slower in {len(losses)}."
            + f" The results lack the groups {absent}."
            * bool(absent)
        ),
        "headline": format_table(header + limit_names, headline),
        "losses": format_table(header, map(format_race, losses)),
    }
    pattern = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page = pattern.sub(lambda m: f"{m[1]}{sections[m[2]]}\n{m[3]}", PAGE_PATH.read_text("utf-8"))
    PAGE_PATH.write_text(page, "utf-8")
    draw_chart(list_races(results))


def draw_chart(groups):
    """Plot every speedup, with one line for each group."""
    figure = Figure((9, 1.4 + 0.45 * len(groups)), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="speedup over the fastest peer")
    for group_index, races in enumerate(groups.values()):
        for index, race in enumerate(races):
            color = [*COLORS.values()][(race["speedup"] < 2) + (race["speedup"] < 1)]
            fill = "white" if race["seconds"] < SHORT_FIT_SECONDS else color
            y = group_index + 0.6 * ((index + 0.5) / len(races) - 0.5)
            ax.plot(race["speedup"], y, "o", color=color, markerfacecolor=fill)
    for label, color in COLORS.items():
        ax.plot([], "o", color=color, label=label)
    ax.plot([], "o", color="grey", markerfacecolor="white", label="takes under 5 ms")
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100], [f"{x:g}x" for x in ticks])
    ax.set_yticks(range(len(groups)), [DOCUMENTED_GROUPS[group] for group in groups])
    ax.invert_yaxis()
    ax.grid(axis="x", color="#e4e7eb")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(CHART_PATH, dpi=110)
