"""dsom train, submit and sweep."""

from argparse import ArgumentParser, Namespace

from dsom.cli.cluster import cluster, cluster_options
from dsom.cli.settings import job_from, job_options, jobs_from
from dsom.cli.summary import command, note, print_outcome, saying_how_to_resume
from dsom.errors import InvalidValue
from dsom.service.run import open_run
from dsom.viz.progress import describe, progress_display


def train_options(parser: ArgumentParser) -> None:
    job_options(parser)
    cluster_options(parser)


def train(args: Namespace) -> None:
    job = job_from(args)
    from dsom.training.train import train

    assert job.store is not None
    with saying_how_to_resume(job.store), cluster(args), progress_display() as listener:
        train(job, listener)
    print_outcome(open_run(job.store))


def submit_options(parser: ArgumentParser) -> None:
    job_options(parser)
    cluster_options(parser, embedded=False)


def submit(args: Namespace) -> None:
    job = job_from(args)
    from dsom.service.submit import submit_job

    with cluster(args):
        location = submit_job(job).store.location
    print(location)
    note(f"The cluster has the job. To follow it: {command('wait', location)}")


def sweep_options(parser: ArgumentParser) -> None:
    parser.epilog = "Map and monitoring options take several values: --shape 10x10 20x20."
    parser.add_argument("--rank-by", metavar="MEASURE", default="log_likelihood")
    parser.add_argument("--detach", action="store_true", help="Submit the runs, and return.")
    job_options(parser, sweep=True)
    cluster_options(parser)


def sweep(args: Namespace) -> None:
    jobs = jobs_from(args)
    from dsom.service.submit import submit_job
    from dsom.training.sweep import plan, sweep

    folder = jobs[0].store or ""
    if args.detach:
        if args.workers:
            raise InvalidValue("--workers end with this command: to detach, give --scheduler")
        with cluster(args):
            for opened in plan(jobs, args.rank_by).values():
                print(submit_job(opened.job).store.location)
        note(f"After `{command('wait', folder)}`, this command without --detach ranks the runs.")
        return

    stages: dict[str, object] = {}

    def listener(name: str, progress: dict) -> None:
        if stages.get(name) != (stage := (progress["phase"], progress.get("round"))):
            stages[name] = stage
            note(f"{name}: {describe(progress)}")

    try:
        with cluster(args), progress_display():
            ranked = sweep(jobs, args.rank_by, listener)
    except KeyboardInterrupt as stop:
        stop.add_note("The same command continues the sweep.")
        raise
    print(ranked.drop(columns=["map", "store"]).to_string(float_format="{:.4g}".format))
