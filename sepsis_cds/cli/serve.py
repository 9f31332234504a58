"""`sepsis-cds serve`."""

from contextlib import nullcontext
from enum import StrEnum
from typing import Annotated

import typer

from sepsis_cds.cli.options import DEFAULT_CONFIG, Config
from sepsis_engine.errors import InputError


class ProcessRole(StrEnum):
    API = "api"
    MONITOR = "monitor"
    ALL = "all"


def serve(
    config: Config = DEFAULT_CONFIG,
    role: Annotated[
        ProcessRole, typer.Option(help="Answer hooks, poll and score, or both.")
    ] = ProcessRole.ALL,
    host: Annotated[str | None, typer.Option(help="In place of server.host.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="In place of server.port.")
    ] = None,
) -> None:
    """Run the service."""
    from sepsis_cds import logs
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.monitor.schedule import monitoring
    from sepsis_cds.onboarding.readiness import blanks, require_files
    from sepsis_cds.service import open_service
    from sepsis_cds.web.app import create_app
    from sepsis_cds.web.server import listen, run, web_server

    settings = load_settings(config)
    if role is not ProcessRole.MONITOR and not settings.trust.issuers:
        raise InputError(
            f"{config} trusts no caller, so every hook would be refused; add [[trust.issuers]], "
            "or only poll and score with --role monitor"
        )
    needed = (
        n for n in blanks(settings) if role is not ProcessRole.MONITOR or not n.startswith("trust.")
    )
    if unfilled := ", ".join(needed):
        raise InputError(f"{config} is not filled in: {unfilled}; `sepsis-cds check` helps")
    require_files(settings)
    logs.configure()
    with (
        listen(host or settings.server.host, port or settings.server.port) as listener,
        open_service(settings) as service,
        nullcontext() if role is ProcessRole.API else monitoring(service.jobs),
    ):
        app = create_app(
            service, hooks=role is not ProcessRole.MONITOR, monitor=role is not ProcessRole.API
        )
        run(web_server(app, settings.server), listener)
