"""Secrets are masked everywhere, and masking never changes which rows are equal."""

import pytest
from harness import SERIAL_FRESH
from report_builders import format_case, format_junit

from repro.store.masking import MASK, MASK_WITH_DIGEST, SecretMasker


def read_stored_text(project):
    return "".join(path.read_text("latin-1") for path in (project.root / ".repro").rglob("*.*"))


@pytest.mark.parametrize(
    "template",
    [
        "postgres://app:{}@db.invalid/app",
        "redis://:{}@db.invalid",
        "https://{}@git.invalid/a.git",
        "https://blob.invalid/a?sv=1&sig={}&se=2",
        "https://s3.invalid/a?X-Amz-Signature={}",
        "jdbc:mysql://db.invalid/a?password={}",
        "check --api-token={} -v",
        "check --password {} -v",
        "check --password '{}'",
        "mvn -Dsonar.token={}",
        "SSHPASS={} check",
        "docker run --env=DB_PW={} a",
        "Server=db;Password={};User=a",
        "curl -H 'Authorization: Bearer {}' a",
        "curl -u app:{} a",
        "sshpass -p {} ssh a",
    ],
)
@pytest.mark.parametrize("secret", ["zq", "Fake9pw1", "FakeLongValue12345"])
def test_secret_is_replaced_by_a_stable_digest(template, secret):
    text = template.format(secret)
    masker = SecretMasker((), [text])
    masked_text = masker.mask_identifiers(text)
    assert MASK_WITH_DIGEST.sub("{}", masked_text) == template
    assert masker.mask_text(text) == template.format(MASK)
    assert masker.mask_text(masked_text) == masker.mask_identifiers(masked_text) == masked_text
    assert SecretMasker([("OTHER_TOKEN", secret)]).restore_masked(masked_text) == text
    assert SecretMasker(()).restore_masked(masked_text) is None


def test_password_after_a_user_name_is_masked_but_a_group_is_not():
    text = "./upload.sh -u admin:Fake9pw1 && docker run -u root:root --user 1000:1000 image"
    assert SecretMasker((), [text]).mask_text(text) == text.replace("Fake9pw1", MASK)


def test_non_placeholder_password_and_authorization_header_are_masked():
    masker = SecretMasker(())
    assert "Fake9pw1" not in masker.mask_identifiers("test_a.py::test_a[postgres://app:Fake9pw1@db.invalid]")
    assert (
        masker.mask_identifiers("test_a[http://user:pass@a.invalid]") == "test_a[http://user:pass@a.invalid]"
    )
    assert masker.mask_text("{'Authorization': 'Basic Y2k6RmFrZQ=='}") == "{'Authorization': 'Basic ***'}"


@pytest.mark.parametrize("password", ["a@b", "a/b+c=", "p%40ss", "12345", "true"])
def test_url_password_with_special_characters_is_masked(password):
    assert SecretMasker(()).mask_text(f"at amqp://u:{password}@h/x") == "at amqp://u:***@h/x"


@pytest.mark.parametrize(
    "text",
    [
        "env.TOKENIZERS_PARALLELISM=warn",
        "env.USE_AUTH=true",
        "env.MAX_TOKENS=1000000",
        "env.AUTH_MODE=oauth",
        "env.PROXY_BYPASS=localhost",
        "check --sort-key=name --no-password tests --max-tokens 5 --password $DB_PW",
        "ssh://git@git.invalid/a http://localhost:8080/@scope/a postgres://app:${DB_PW}@db",
    ],
)
def test_non_secret_values_are_not_masked(text):
    assert SecretMasker((), [text]).mask_identifiers(text) == text


def test_masking_leaves_test_ids_unchanged():
    test_id = "test_postgres.py::test_parse[http://user:pass@host]"
    assert SecretMasker([("DB_PASSWORD", "postgres")]).mask_identifiers(test_id) == test_id


def test_passing_and_failing_cases_of_a_report_stay_in_one_row(project):
    name = "TestParse/http://user:pass@host"
    project.write_file("a.xml", format_junit(format_case(name)))
    project.write_file("b.xml", format_junit(format_case(name, "<failure/>")))
    row = project.run_json("report", "a.xml", "b.xml").row
    assert (row["failures"], row["attempts"]) == (1, 2)


@pytest.mark.needs("sh")
def test_rows_that_differ_in_a_secret_stay_distinct_and_equal_rows_are_merged(project):
    project.write_file("check.sh", 'test "$DB_PW" = fake-b')
    axis_options = ("-c", "env.DB_PW=fake-a", "-c", "env.DB_PW=fake-b")
    arguments = ("--command", "sh check.sh", *axis_options, "-n", "20", *SERIAL_FRESH)
    run_directories = [
        project.run_json("matrix", *arguments, "--shard", f"{index}/2").data["run"] for index in (1, 2)
    ]
    merged_result = project.run_json("merge", *run_directories)
    for result in (merged_result, project.run_json("history")):
        assert sorted((row["failures"], row["attempts"]) for row in result.rows) == [(0, 20), (20, 20)]
    assert project.run_json("compare", merged_result.data["run"], "--by", "env.DB_PW").exit_code == 1
    assert "fake-" not in read_stored_text(project)

    resume_arguments = ("matrix", "--resume", run_directories[0])
    assert (
        project.run_json(*resume_arguments, env={"A_SECRET": "fake-a", "B_SECRET": "fake-b"}).exit_code == 1
    )
    assert "masked secret" in project.run_text(*resume_arguments).stderr
    assert (
        "cannot change" in project.run_text(*resume_arguments, *axis_options[:3], "env.DB_PW=fake-c").stderr
    )

    assert project.run_printed_command(merged_result.rows[1]["command"]).exit_code == 2
    project.env["REPRO_SECRET"] = "fake-b"
    rerun_result = project.run_printed_command(merged_result.rows[1]["command"])
    assert (rerun_result.exit_code, rerun_result.row["conditions"]) == (
        0,
        merged_result.rows[1]["conditions"],
    )


@pytest.mark.needs("sh")
def test_secrets_from_every_source_are_masked_in_files_and_output(project):
    project.write_file("repro.yaml", "suite:\n  env: {CACHE: 'redis://:Qmatrix1@cache.invalid'}")
    project.write_file("config/.env.local", "export STRIPE_KEY='Qdotenv-key' # note\nOTHER=Qdotenv-Opaque")
    project.write_file("check.sh", 'echo "error $SSHPASS"; echo "$@"; env; cat config/.env.local; exit 1')
    report_options = [f"--{name}=.repro/view.{name}" for name in ("json", "html", "markdown", "junit", "csv")]
    result = project.run_text(
        *("--command", "sh check.sh --password Qcommand", "--runner-args", "--api-token=Qrunner"),
        *(
            "-c",
            "env.DATABASE_URL=postgres://app:Qc@db.invalid/app",
            "-n",
            "1",
            *SERIAL_FRESH,
            *report_options,
        ),
        env={"SSHPASS": "Qsshpass-1234", "BLOB": "https://blob.invalid/a?sig=Qsignature"},
    )
    mistyped_result = project.run_text("--command", "true", "--db-password=Qmistyped")
    assert (result.exit_code, mistyped_result.exit_code) == (1, 2)
    text = read_stored_text(project) + result.stdout + result.stderr + mistyped_result.stderr
    assert "DATABASE_URL=postgres://app:***@db.invalid/app" in text
    secret_prefixes = (
        "Qmatrix",
        "Qdotenv",
        "Qcommand",
        "Qrunner",
        "Qc@",
        "Qsshpass",
        "Qsignature",
        "Qmistyped",
    )
    assert [prefix for prefix in secret_prefixes if prefix in text] == []


def test_secret_that_json_escapes_is_masked_in_a_row(project):
    secret = 'pä"ss\\1word9876'
    arguments = ("--command", "true {test}", f"case_{secret}", "-n", "1", "--out", "run")
    result = project.run_json(*arguments, env={"SERVICE_PASSWORD": secret})
    assert result.row["test"].startswith("case_***")
    assert "word9876" not in (project.root / "run/run.jsonl").read_text()
