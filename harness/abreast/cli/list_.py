"""abreast list"""

from abreast.cli import exits


def command() -> None:
    """Show the shipped suites, datasets and checks."""
    with exits.sentences():
        from abreast.checks.catalog import CHECKS
        from abreast.report.tables import Table
        from abreast.report.terminal import console, print_table
        from abreast.suite.load import load_suite
        from abreast.system.paths import shipped_datasets, shipped_suites
        from abreast.workload.dataset import describe

        settings = {name: load_suite(name, {}).settings for name in shipped_suites()}
        suites = [
            [name, ", ".join(s.targets) or "yours", s.description] for name, s in settings.items()
        ]
        datasets = [
            [name, f"{describe(path)['requests']} model-written prompts"]
            for name, path in shipped_datasets().items()
        ]
        datasets.append(["random", "seeded random token ids, of --input-len tokens"])
        print_table(console(), Table(["Suite", "Targets", "Measures"], suites, 3))
        print_table(console(), Table(["Dataset", "Holds"], datasets, 2))
        console().print(f"Checks: {', '.join(CHECKS)}")
