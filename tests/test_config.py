import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from state.config.settings import Settings
from state.config.store_file import SCHEMA_FILE, json_schema
from state.config.stores import as_setting, config_in_force, load_config
from taskstate.protocol.errors import Misconfigured
from tests.support.processes import ROOT

SAMPLE = ROOT / "state-stores.sample.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "stores.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "stores.yaml")

    return load


def test_the_sample_means_what_it_says():
    config = load_config(SAMPLE)
    video = config.stores["videostate"]
    assert (video.account, video.container, video.allowed) == ("media", "video", {"encodeworker"})
    assert config.accounts == {None: "Standard_LRS", "media": "Premium_ZRS"}
    assert config.cleanup_after == {"succeeded": 3600, "failed": 604800}
    assert config_in_force(Settings.read({"taskstate_stores": as_setting(SAMPLE)}), ROOT) == config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_or_people_type_it_is_the_same(load, encoding):
    typed = SAMPLE.read_text().replace("\n", "\r\n").replace("defaultTtl: 86400", 'defaultTTL: "86400"')
    typed = typed.replace("firstWrite", "FirstWrite").replace("Premium_ZRS", "premium_zrs")
    assert load(typed.encode(encoding)) == load_config(SAMPLE)


def test_a_solution_file_loads_as_it_is(load):
    config = load(
        "workers: {a: !secret x}\n"
        "stateStores:\n  Off: {type: Shared, kind: x, hub: y, scopes: [no, 007]}\n  defaultstatestore:\n"
    )
    assert list(config.stores) == ["off", "defaultstatestore"] and config.stores["off"].allowed == {"no", "007"}
    assert list(load("").stores) == ["defaultstatestore"]


def test_the_schema_for_editors_is_current_and_judges_files_as_the_app_does():
    assert SCHEMA_FILE.read_text() == json_schema(), "run python -m state.config.store_file"
    validator = Draft202012Validator(json.loads(json_schema()))
    validator.validate(yaml.safe_load(SAMPLE.read_text()))
    validator.validate({"stateStores": {"Carts": None}, "workers": 1, "cleanupStateAfterSeconds": 5})
    for store in ("{defaultTlt: 5}", "{defaultTtl: }", "{defaultTtl: 0}", "{scopes: a}", place(storageTier="Gold")):
        assert not validator.is_valid(yaml.safe_load(f"stateStores: {{Carts: {store}}}")), store


def place(**values):
    return "{environment: [" + ", ".join(f"{{name: {name}, value: {value}}}" for name, value in values.items()) + "]}"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            "stateStores: {Carts: {defaultTlt: 5}}",
            "stateStores: Carts: unknown key 'defaultTlt'. Did you mean defaultTtl?",
        ),
        ("stateStore: {Carts: {}}", "Did you mean stateStores?"),
        ("stateStores: {Carts: {defaultTtl: 0}}", "Carts: defaultTtl: 0 is not a TTL"),
        ("stateStores: {Carts: {defaultTtl: 1h}}", "Carts: defaultTtl: '1h' will not do. Write whole seconds"),
        ("stateStores: {Carts: {defaultTtl: 1:30}}", "Carts: defaultTtl: '1:30'"),
        ("stateStores: {Carts: {consistency: session}}", "Known: strong, eventual"),
        ("stateStores: {Carts: {scopes: }}", "Carts: scopes: it is empty"),
        ("stateStores: {Carts: {defaultTtl: }}", "stateStores: Carts: defaultTtl: it is empty"),
        ("stateStores:\n  Carts:\n    concurrency:\n", "Carts: concurrency: it is empty"),
        ("stateStores: {Carts: {scopes: [a, '']}}", "Carts: scopes: it is empty"),
        ("stateStores:\nCarts: {scopes: [a]}", "stateStores: it is empty"),
        ("cleanupStateAfterSeconds: {failed: }", "cleanupStateAfterSeconds: failed: it is empty"),
        ("cleanupStateAfterSeconds: {faild: 5}", "Did you mean failed?"),
        (f"stateStores: {{Carts: {place(accountName='')}}}", "environment: accountName: it is empty"),
        ("stateStores:\n  Carts:\n    defaultTtl:\xa05", "no-break space"),
        ("stateStores:\n  Carts:\n    defaultTtl: 5\xa0", "defaultTtl: '5\\xa0' has a no-break space"),
        ("stateStores:\n  A: {}\n\xa0\xa0Carts: {scopes: [a]}", "'\\xa0\\xa0Carts' has a no-break space"),
        ("stateStores:\n  Carts:\n    scopes:\xa0[a]\n    defaultTtl: 5", "line 3 has a no-break space"),
        ("stateStores: {Carts: {scopes: Worker}}", "Carts: scopes: 'Worker'"),
        ("stateStores: {Carts: {}, CARTS: {}}", "same name as Carts"),
        ("stateStores:\n  Carts: {scopes: [a]}\n  Carts: {}", "line 3: the key 'Carts' is repeated"),
        ("stateStores: {Tasks: {}}", "Tasks: the container name 'tasks' is the app's own"),
        ("stateStores: {'a b': {}}", "a b: a store's name"),
        ("stateStores: [Carts]", "stateStores: ['Carts']"),
        (
            f"stateStores: {{A: {place(containerName='same')}, B: {place(containerName='Same')}}}",
            "already belongs to A",
        ),
        (f"stateStores: {{Carts: {place(acountName='x')}}}", "environment: unknown key 'acountName'"),
        (
            f"stateStores: {{One: {place(storageTier='Premium_LRS')}, Two: {place(storageTier='Standard_ZRS')}}}",
            "Two: storageTier",
        ),
        ("cleanupStateAfterSeconds: {running: 5}", "cleanupStateAfterSeconds: "),
        ("stateStores:\n\tCarts: {}", "line 2"),
        ("stateStores: !!python/object/apply:os.getpid []", "line 1"),
        (b"# caf\xe9\n", "invalid"),
        (BOMB, "aliases expanded"),
        ("a: &a [*a]", "aliases expanded"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("#" * 1_100_000, "over 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_names_the_file_the_key_and_the_cause(load, content, said):
    with pytest.raises(Misconfigured, match=r"stores\.yaml: ") as raised:
        load(content)
    assert said in raised.value.detail


@pytest.mark.parametrize(
    "environment",
    [{"TASKSTATE_SWEEP_SECONDS": "nan"}, {"TASKSTATE_UPLOAD_WINDOW_SECONDS": "0"}, {"TASKSTATE_ENTRA_AUDIENCE": "x"}],
)
def test_a_bad_setting_is_named(environment):
    with pytest.raises(Misconfigured, match=next(iter(environment))):
        Settings.read(environment)


def test_a_key_vault_reference_that_did_not_resolve_is_never_used_and_stops_only_its_user():
    reference = "@Microsoft.KeyVault(SecretUri=https://vault.example/secrets/keys)"
    settings = Settings.read({"TASKSTATE_SIGNING_KEYS": reference, "TASKSTATE_COSMOS": "AccountKey=secret"})
    assert settings.cosmos(None).string and "secret" not in repr(settings).replace("secrets", "")
    with pytest.raises(Misconfigured, match="TASKSTATE_SIGNING_KEYS: it is a Key Vault reference"):
        _ = settings.signing_keys


def test_a_connection_string_wins_over_an_endpoint_and_never_shows():
    settings = Settings.read(
        {"TASKSTATE_COSMOS_MEDIA": "AccountKey=secret", "TASKSTATE_COSMOS_MEDIA__accountEndpoint": "x"}
    )
    assert settings.cosmos("media").string == "AccountKey=secret" and "secret" not in repr(settings.cosmos("media"))
    with pytest.raises(Misconfigured, match="TASKSTATE_BLOB_MEDIA__serviceUri"):
        settings.blob("media")
