"""Run the selected cases and print Markdown tables. `__main__` starts this in its environment."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from benchmarks import baseline, comparison, peers
from benchmarks.datasets import DataFactory
from benchmarks.groups import import_group, select_cases
from benchmarks.worker import warm_up_allocator
lazy from benchmarks import report


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def run_case(name, case, header):
    """Print a case's rows, each naming its unavailable peers. Return their records."""
    peers.unavailable_peers.clear()
    _job, *rows = case()
    notes = [f"**{peer} unavailable**" for peer in sorted(peers.unavailable_peers)]
    records = []
    for row in rows or [("not measured", "", "", "", "; ".join(notes))]:
        if isinstance(row, comparison.Comparison):
            row = row.prepend_notes(*notes)
            print_row(name, *row.format_cells())
            records.append({"case": name} | row.to_record())
        else:
            print_row(name, *row)
            cells = (cell.strip("*") for cell in row)
            records.append({"case": name} | dict(zip(header[1:], cells, strict=False)))
    return records


def run_with_peers(selection, data, update_docs):
    missing_peers = set()
    for group, cases in selection.items():
        print(f"\n{group}\n")
        print_header(header := getattr(import_group(group), "HEADER", comparison.HEADER))
        for name, case in cases.items():
            records = run_case(name, case, header)
            missing_peers |= peers.unavailable_peers
            if update_docs:
                report.store_records(group, list(select_cases(group, data)), name, records)
    if update_docs:
        report.update_page()
    if missing_peers:
        sys.exit(f"Measured without these unavailable peers: {', '.join(sorted(missing_peers))}.")


def run_with_baseline(selection, data, options):
    with baseline.start_workers(Path(options.baseline_directory)) as workers:
        print(
            f"Checkout against {options.baseline}. A ratio above 1 means the checkout is slower.\n"
        )
        print_header(baseline.HEADER)
        for group, cases in selection.items():
            for name in cases:
                cells = baseline.compare_revisions(workers, group, name, data, options.seconds)
                print_row(f"{group}: {name}", *cells)


def main():
    warm_up_allocator()
    options = SimpleNamespace(json.loads(sys.argv[1]))
    data = DataFactory(options.seed, options.scale)
    selection = {
        group: cases
        for group in options.groups
        if (cases := select_cases(group, data, options.only, options.headline))
    }
    if not selection:
        sys.exit(f"No case in {', '.join(options.groups)} matches the selection.")
    if options.baseline:
        run_with_baseline(selection, data, options)
    else:
        run_with_peers(selection, data, options.update_docs)


if __name__ == "__main__":  # Dask's worker processes import this module too
    main()
