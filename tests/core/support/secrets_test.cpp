#include "harness/support/secrets.h"

#include <gmock/gmock.h>

#include "harness/support/text.h"

namespace rankcheck {
namespace {

Secrets given(const std::vector<std::string>& words) {
  Secrets secrets;
  secrets.learn(words);
  return secrets;
}

/// Made here, so that no scanner takes this file for a leak.
std::string shaped(const std::string& prefix) { return prefix + "a1B2c3D4e5F6g7H8i9J0k1L2"; }

TEST(Secrets, AreFoundByTheirNames) {
  const std::vector<std::pair<std::string, std::string>> lines = {
      {"train.py --token abc --lr 1", "train.py --token *** --lr 1"},
      {"--hf-token=abc --db_pass 'a b'", "--hf-token=*** --db_pass '***'"},
      {"env WANDB_API_KEY=abc PGPASSWORD=x python", "env WANDB_API_KEY=*** PGPASSWORD=*** python"},
      {"MY_KEY=plainwords --key plainwords", "MY_KEY=*** --key ***"},
      {"Namespace(api_key='abc', lr=1)", "Namespace(api_key='***', lr=1)"},
      {R"({"clientSecret": "a b", "n": 1})", R"({"clientSecret": "***", "n": 1})"},
      {R"({"line": "token=\"my own words\""})", R"({"line": "token=\"***\""})"},
      {R"(os.environ["HF_TOKEN"] = "abc")", R"(os.environ["HF_TOKEN"] = "***")"},
      {"wandb.login(key='0f3a9c1d77e2')", "wandb.login(key='***')"},
      {"wandb login 0f3a9c1d77e2", "wandb login ***"},
      {"db:\n  password: hunter2\n", "db:\n  password: ***\n"},
      {"Authorization: Basic dXNlcg==", "Authorization: Basic ***"},
      {"sent Bearer abc.def-123 to it", "sent Bearer *** to it"},
      {"postgres://me:p@ss@db.invalid:5432/runs", "postgres://me:***@db.invalid:5432/runs"},
      {"postgres://me:a/b@db.invalid/runs", "postgres://me:***@db.invalid/runs"},
      {"curl -u me:abc --pw abc --wandb 0f3a9c1d77e2", "curl -u me:*** --pw *** --wandb ***"},
      {"https://0f3a9c1d77e2@git.invalid/a", "https://***@git.invalid/a"},
      {"https://s.invalid/a?token=abc&part=2", "https://s.invalid/a?token=***&part=2"},
      {"-----BEGIN RSA PRIVATE KEY-----\nab\ncd\n-----END",
       "-----BEGIN RSA PRIVATE KEY-----***-----END"},
  };
  for (const auto& [line, hidden] : lines) {
    EXPECT_EQ(Secrets().hide(line), hidden);
    EXPECT_EQ(Secrets().hide(hidden), hidden);
  }
}

TEST(Secrets, AreFoundByTheirShapes) {
  for (const char* prefix : {"hf_", "ghp_", "github_pat_", "glpat-", "sk-proj-", "AKIA", "eyJ"}) {
    EXPECT_EQ(Secrets().hide("using (" + shaped(prefix) + ")"), "using (***)");
  }
  EXPECT_EQ(Secrets().hide("\x1b[1m" + shaped("hf_")), "\x1b[1m***");
  EXPECT_EQ(Secrets().hide(R"("one\n)" + shaped("hf_") + '"'), R"("one\n***")");
}

TEST(Secrets, LeaveInnocentTextAlone) {
  for (const char* line : {
           "--tokenizer gpt2 --max-tokens 512 --pad-token [PAD] --eos_token=end --sort-key loss",
           "--token-file secrets.txt --use-auth-token --lr 1 --use_auth_token true --pass 2",
           "TOKENIZERS_PARALLELISM=false PWD=/tmp SSH_AUTH_SOCK=agent MAX_TOKEN=4096",
           "loss_per_token=2.3456789 token: the, forward pass: 12ms, key=layer1.weight",
           "python -u train.py --wandb my-project http://[::1]/a@b",
           "--label-key category SORT_KEY=loss",
           "KeyError: 'resnet50', key: encoder.layers.10.conv2d",
           R"(api_key = os.environ["KEY"]; if password == other: pass)",
           "hf_hub_download(repo) sk-learn-style-estimators a bearer instrument",
           "https://host.invalid:8080/a@b git@host.invalid:a/b ssh://git@host.invalid/a",
           "commit 0f3a9c1d77e20f3a9c1d77e20f3a9c1d77e20f3a",
       }) {
    EXPECT_EQ(given(split(line, ' ')).hide(line), line);
  }
  const std::string code = "login(token=args.token, api_key=api_key, password=getpass())";
  EXPECT_EQ(Secrets().hide(code), code);
}

TEST(Secrets, ThatWereGivenAreHiddenHoweverTheyAreEchoed) {
  const Secrets secrets =
      given({"--token", "it's \"x\"/y", "--password=tiny", "MY_SECRET=two words",
             "INDEX=https://me:pa55w0rd@host.invalid", "API_KEY=x --token inner1"});
  EXPECT_EQ(secrets.hide(R"(it's "x"/y, it's \"x\"/y, it%27s%20%22x%22%2Fy, 'it'\''s "x"/y')"),
            "***, ***, ***, '***'");
  EXPECT_EQ(secrets.hide("two words; apa55w0rds; inner1"), "***; a***s; ***");
  EXPECT_EQ(secrets.hide("tiny, but not destiny"), "***, but not destiny");
}

TEST(Secrets, ThatWereCutShortAreHiddenToo) {
  const std::string secret = shaped("");
  EXPECT_EQ(given({"--token", secret}).hide(secret.substr(9) + " and " + secret.substr(0, 12)),
            "*** and ***");
}

TEST(Secrets, KeepTheirLengthInABinaryFile) {
  using namespace std::string_literals;
  EXPECT_EQ(given({"A_TOKEN=pa55w0rd"}).overwrite("\0pa55w0rd\0"s), "\0********\0"s);
}

}  // namespace
}  // namespace rankcheck
