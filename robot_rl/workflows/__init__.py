"""The operations behind the commands: collection, import, export, evaluation, reports, sweeps, the demo."""
