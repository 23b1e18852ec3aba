import json
import shlex

import pytest

from runlog.model.secrets import hide, hide_command, hide_setting
from runlog.model.units import excerpt

# Put together here, so that no scanner takes this file for a leak.
SHAPED = [
    prefix + "Ab3" * 12
    for prefix in ("hf_", "ghp_", "sk-", "sk-ant-", "github_pat_", "xoxb-", "glpat-", "eyJ0123456789abc.")
]


@pytest.mark.parametrize(
    "name",
    """hf_token --api-key WANDB_API_KEY wandb_key wandb/key huggingface_token openai_key a.b.token token hubToken apiKey
    APIKey PGPASSWORD db_pass client_secret AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID HF_TOKEN_WRITE secrets/openai
    use_auth_token push_to_hub_token acme_token hftoken HUGGING_FACE_HUB_TOKEN headers/Authorization""".split(),
)
def test_a_secrets_name_hides_even_a_plain_word(name):
    assert hide_setting(name, "swordfish") == "(hidden)"


@pytest.mark.parametrize(
    "name",
    """eos_token pad_token_id max_tokens tokenizer sort_key metric_key tokens_per_sec hf_eos_token bosToken author
    api_key_file password_env forward_pass monkey key_dim keypoints token_dropout image_key PWD hub_model_id""".split(),
)
def test_a_name_of_training_hides_nothing(name):
    assert hide_setting(name, "Val/Top1Accuracy") == "Val/Top1Accuracy"


@pytest.mark.parametrize(
    ("name", "value", "is_hidden"),
    [
        ("acme_key", "0123456789abcdef0123", True),
        ("acme_key", "val/top1_acc", False),
        ("fim_token", "<|fim|>", False),
        ("loss/token", "2.5", False),
        ("password", "1234", True),
        ("use_auth_token", "True", False),
        ("hf_token", "${oc.env:HF_TOKEN}", False),
        ("secret_bits", "64", False),
    ],
)
def test_the_value_settles_a_doubt(name, value, is_hidden):
    assert hide_setting(name, value) == ("(hidden)" if is_hidden else value)


@pytest.mark.parametrize(
    "template",
    [
        "python train.py --hf_token @@ --lr 3",
        "python train.py --api-key=@@ --lr 3",
        "WANDB_API_KEY=@@ python train.py",
        "export HF_TOKEN='@@'; python train.py",
        "train.py +logger.wandb.token=@@ lr=3",
        "Command '['python', '--hf_token', '@@', '--lr', '3']' died",
        "Command '['python', '--hf_token=@@', '--lr=3']' died",
        "Namespace(lr=3, hub_token='@@', eos_token='EOS')",
        "login(token=@@)",
        "HF_TOKEN=@@: no such command",
        "Settings(api_key=SecretStr('@@'))",
        "train.py data.token=@@ output.token=null",
        "sbatch --export=ALL,HF_TOKEN=@@,SEED=1 job.sh",
        "{'apiKey': '@@', 'lr': 3}",
        '{"password":"@@","lr":3}',
        r'"{\"password\": \"@@\", \"lr\": 3}"',
        "os.environ['HF_TOKEN'] = '@@'",
        "  hf_token: @@",
        "  wandb_api_key ........ @@",
        "sh -c 'HF_TOKEN=@@ python train.py'",
        """sh -c 'python train.py --token '"'"'@@'"'"' --lr 3'""",
        "postgresql://me:@@@db.invalid:5432/runs",
        "https://host.invalid/data?access_token=@@&page=2",
        "curl -H 'Authorization: Bearer @@' host.invalid",
        "Authorization: Basic @@",
        "curl -u me:@@ host.invalid",
        "wandb login @@ && python train.py",
        "runs/lr=0.1,hf_token=@@,seed=1/log.jsonl",
        "https://hooks.slack.com/services/@@",
    ],
)
def test_only_the_secret_goes_from_a_line(template):
    hidden = template.replace("@@", "(hidden)", 1)
    assert hide(template.replace("@@", "Sw0rd-fish", 1)) == hidden
    assert hide(hidden) == hidden


@pytest.mark.parametrize("token", SHAPED)
def test_a_known_token_needs_no_name(token):
    assert hide(f"401 for {token}, try again") == "401 for (hidden), try again"


@pytest.mark.parametrize(
    "line",
    [
        "step 5 | loss/token: 2.31 | ms per token: 0.4ms | tokens: 4096 | token_acc=0.5",
        "--use_auth_token --max_tokens 512 --eos_token '</s>' --tokenizer gpt2 --sort_key length",
        "error: argument --hf_token: expected one argument",
        "KeyError: 'HF_TOKEN'",
        "Invalid token: it has expired",
        "data/secret: no such file",
        "secrets.jsonl:12: non-finite",
        "http://host.invalid:8080/models/a@b docker://ubuntu:22.04@sha256:0123",
        "commit 0123456789abcdef0123456789abcdef01234567 of sk-learn-baseline-with-long-name",
        "sh -c 'python -u train.py --hf_token $HF_TOKEN'",
        "--hf_token ${HF_TOKEN} --world_info=eyJsb2NhbGhvc3QiOiBbMF19",
        "Missing bearer authentication",
    ],
)
def test_a_line_without_a_secret_is_unchanged(line):
    assert hide(line) == line


@pytest.mark.parametrize("secret", ["two words", "it's", 'a"b', "a,b;c&d", "p@ss/w:rd", "x" * 500, "-dash1"])
@pytest.mark.parametrize("form", [["--password", "{}"], ["--password={}"], ["db.password={}"]])
def test_an_awkward_secret_goes_whole_however_the_command_is_spelled(secret, form):
    words, hidden = (["train", *(each.format(value) for each in form), "--lr", "3"] for value in (secret, "(hidden)"))
    assert hide_command(words) == hidden
    for spelled in (repr, json.dumps, shlex.join):
        assert hide(spelled(words)).translate(dict.fromkeys(b"'\"")) == spelled(hidden).translate(dict.fromkeys(b"'\""))


def test_a_script_keeps_all_but_its_secret():
    assert hide_command(["sh", "-c", "HF_TOKEN=abc python train.py"])[2] == "HF_TOKEN=(hidden) python train.py"


def test_a_secret_is_hidden_before_a_quotation_is_cut():
    assert excerpt("at https://me:swordfish-swordfish@host.invalid/a/long/path", 30) == "at https://me:(hidden)@host..."


@pytest.mark.parametrize(
    "unit", ["key=", "key='", "key=[", "--key ", "a", "a.", "://a:", "eyJ-", "\\", " ", ",", "-u a"]
)
def test_a_long_repetitive_line_is_got_through(unit):
    """A pattern that backtracks would take minutes here."""
    assert hide("key=" + unit * 20_000 + " --hf_token swordfish").endswith("--hf_token (hidden)")
