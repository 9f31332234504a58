"""`sepsis-cds init` and `sepsis-cds setup-sheet`."""

from typing import Annotated

import typer

from fhir_adapter.config import Vendor
from fhir_adapter.keys import Algorithm, SigningKey
from sepsis_cds.cli.options import DEFAULT_CONFIG, Config
from sepsis_cds.cli.terminal import out
from sepsis_engine import InputError


def init(
    ehr: Annotated[
        Vendor, typer.Option(case_sensitive=False, help="The EHR's vendor.")
    ] = "generic",
    config: Config = DEFAULT_CONFIG,
    base_url: Annotated[str | None, typer.Option(help="The EHR's FHIR R4 base.")] = None,
    token_url: Annotated[
        str | None, typer.Option(help="The EHR's token endpoint. Epic's is derived from the base.")
    ] = None,
    client_id: Annotated[
        str | None, typer.Option(help="The client id that the EHR issued.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(help="This service's address for the EHR.")
    ] = None,
    zone: Annotated[
        str | None,
        typer.Option(help="The hospital's time zone, as America/Chicago. Default: this host's."),
    ] = None,
    algorithm: Annotated[
        Algorithm, typer.Option(case_sensitive=False, help="The new key's signing algorithm.")
    ] = "RS384",
    print_jwks: Annotated[
        bool,
        typer.Option("--print-jwks", help="Only print the public keys of existing settings."),
    ] = False,
) -> None:
    """Write a site's commented settings, its keys and a jwks.json to host. Replaces nothing."""
    from tzlocal import get_localzone_name

    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.onboarding import starter

    if print_jwks:
        auth = load_settings(config).ehr.auth
        if auth.kind != "smart":
            raise InputError(f'{config} has no keys, since ehr.auth.kind is not "smart"')
        keys = [SigningKey.load(path) for path in (auth.key_file, *auth.other_key_files)]
        typer.echo(starter.key_set_text(keys), nl=False)
        return

    zone = zone or get_localzone_name() or "UTC"
    site = starter.NewSite(ehr, zone, base_url, token_url, client_id, public_url)
    starter.write_site(config, site, algorithm)
    public_keys = config.parent / starter.PUBLIC_KEYS
    out.print(
        f"Wrote {config}, in silent mode, and beside it:\n"
        f"  {starter.EHR_KEY:12} secret: signs requests to the EHR\n"
        f"  {starter.AUDIT_KEY:12} secret: signs the audit trail\n"
        f"  {starter.PUBLIC_KEYS:12} public: lets the EHR verify those requests\n\n"
        "Next:\n"
        f"  1. Host {public_keys} at an https address, and register that with the EHR.\n"
        f"  2. Fill in each {starter.BLANK} in {config}, and confirm the time zone, {zone}.\n"
        f"  3. Run: sepsis-cds check --config {config}",
        soft_wrap=True,
    )


def setup_sheet(config: Config = DEFAULT_CONFIG) -> None:
    """Print what an Epic analyst must type in."""
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.onboarding import setup_sheet as sheet

    typer.echo(sheet.setup_sheet(load_settings(config)), nl=False)
