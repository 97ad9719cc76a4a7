"""Measures spcmon beside its peers. docs/speed.md describes the method."""

import argparse
import sys
import traceback

from tests.benchmarks import table


def main():
    known = table.subjects()
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=", ".join(known))
    parser.add_argument("--full", action="store_true", help="the sizes that the goals are about")
    parser.add_argument("--write", action="store_true", help="put the rows into docs/speed.md")
    asked = parser.parse_args()
    if unknown := set(asked.subjects) - set(known):
        parser.error(f"no subject {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    conditions = f"{'Full' if asked.full else 'Quick'} sizes, on {table.hardware()}."
    failed = []
    for subject in asked.subjects or known:
        try:
            rows = table.run(subject, asked.full)
        except Exception:
            traceback.print_exc()
            failed.append(subject)
            continue
        section = table.section(subject, known[subject], rows, conditions)
        print(section, flush=True)
        if asked.write:
            page = table.rewritten(table.PAGE.read_text(encoding="utf-8"), {subject: section})
            table.PAGE.write_text(page, encoding="utf-8")
    return f"These did not run to their end: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
