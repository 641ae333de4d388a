"""Run benchmark jobs that compare massest with its peers, or fetch the data that they read."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
FIGURE_DIRECTORY = PROJECT_DIRECTORY / "docs" / "figures"
SHARED_DATA_DIRECTORY = PROJECT_DIRECTORY.parent / "shared" / "data"
LOCAL_DATA_DIRECTORY = PROJECT_DIRECTORY / "build" / "benchmark_data"
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "PARLAY_NUM_THREADS",
    "POLARS_MAX_THREADS",
)


def list_job_names() -> list[str]:
    """Return the names of the modules in benchmarks.jobs, without importing them."""
    job_directory = PROJECT_DIRECTORY / "benchmarks" / "jobs"
    return [module.name for module in pkgutil.iter_modules([str(job_directory)])]


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    job_names = list_job_names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "commands",
        nargs="+",
        choices=["fetch_data", "all", *job_names],
        metavar="command",
        help="fetch_data (download or build the missing datasets), all (run every job), or a job: "
        + ", ".join(job_names),
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=SHARED_DATA_DIRECTORY if SHARED_DATA_DIRECTORY.is_dir() else LOCAL_DATA_DIRECTORY,
        metavar="DIR",
        help="directory of the datasets (default: %(default)s)",
    )
    parser.add_argument("--save", action="store_true", help="rewrite docs/figures/<job>.rst")
    return parser.parse_args()


def run_job(job_name: str, data_directory: Path) -> str:
    """Run one job, print each table as it completes, and return the output as reStructuredText."""
    sections = [f"``python -m benchmarks {job_name}``\n"]
    print(sections[0])
    job = importlib.import_module(f"benchmarks.jobs.{job_name}")
    for table in job.run_benchmark(data_directory):
        sections.append(str(table))
        print(table, flush=True)
    return "\n".join(sections)


def main() -> None:
    """Fetch the data if requested, and then run the requested jobs."""
    arguments = parse_arguments()
    # Libraries read these variables on import, and would otherwise use every core.
    os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
    if "fetch_data" in arguments.commands:
        from benchmarks.fetch_data import fetch_data

        failed_paths = fetch_data(arguments.data)
        if failed_paths:
            sys.exit(f"{len(failed_paths)} data files are missing. Run fetch_data again to retry.")
    job_names = [name for name in arguments.commands if name != "fetch_data"]
    if "all" in job_names:
        job_names = list_job_names()
    for job_name in job_names:
        output = run_job(job_name, arguments.data)
        if arguments.save:
            (FIGURE_DIRECTORY / f"{job_name}.rst").write_text(output, encoding="utf-8")


if __name__ == "__main__":
    main()
