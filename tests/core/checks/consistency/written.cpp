#include "tests/core/checks/consistency/written.h"

#include <fmt/format.h>

#include <numeric>
#include <stdexcept>

namespace rankcheck::watch {
namespace {

std::string overlaid(Json sound, const std::string& fields) {
  sound.update(Json::parse(fields));
  return sound.dump();
}

}  // namespace

Written::Written(int ranks, bool ddp) : observation(ranks), steps_(ranks) {
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  Json parameters = Json::parse(R"([{"name": "weight"}, {"name": "bias", "random": false}])");
  for (Json& parameter : parameters) {
    if (ddp) parameter.update({{"replicas", all}, {"partners", all}, {"data_partners", all}});
  }
  for (const int rank : all) {
    event(rank, "start", fmt::format(R"({{"format": 1, "copy": {0}, "rank": {0}}})", rank));
    event(rank, "rank", fmt::format(R"({{"rank": {}, "size": {}}})", rank, ranks));
    event(rank, "optimizer", Json{{"optimizer", "sgd"}, {"parameters", parameters}}.dump());
  }
}

Written& Written::event(int rank, const std::string& type, const std::string& fields) {
  observation.add(rank, read_event(Json::parse(overlaid({{"event", type}}, fields))));
  return *this;
}

Written& Written::call(int rank, const std::string& operation, const std::string& fields) {
  Json sound = Json::parse(R"({"group": "0", "members": [], "outputs": [], "options": "",
      "inputs": [{"dtype": "float32", "shape": [1], "device": "cpu"}], "source": "t.py:20"})");
  sound.update({{"operation", operation}, {"group_size", steps_.size()}});
  return event(rank, "collective", overlaid(sound, fields));
}

Written& Written::step(int rank, const std::string& fields) {
  const int step = steps_[rank]++;
  Json sound = Json::parse(R"({"optimizer": "sgd", "source": "t.py:12", "backward": "t.py:11",
      "rates": [0.1], "passes": 1, "loss": 0.5, "gradients": [7, 8],
      "arrived": {"digest": 5, "total": 3, "norm": 2},
      "used": {"digest": 5, "total": 3, "norm": 2}})");
  sound.update({{"step", step},
                {"all_passes", step + 1},
                {"batch", 1 + rank + (100 * step)},
                {"before", std::vector{100 + step, 200 + step}},
                {"after", std::vector{101 + step, 201 + step}}});
  return event(rank, "step", overlaid(sound, fields));
}

Written& Written::steps(int count, const Fields& fields) {
  for (int i = 0; i < count; ++i) {
    for (int rank = 0; rank < std::ssize(steps_); ++rank) {
      step(rank, fields ? fields(rank, steps_[rank]) : "{}");
    }
  }
  return *this;
}

Written& Written::waits(int rank) {
  return event(rank, "stall",
               R"({"waiting": true, "source": "t.py:20", "stack": ["t.py:20 in f"]})");
}

Written& Written::fails(int rank, const std::string& fields) {
  return event(rank, "error", fields).ends(rank, 1 << 8);
}

Written& Written::ends(int rank, int wait_status) {
  observation.process_gone(rank);
  observation.copy_ended(rank, wait_status, "");
  return *this;
}

Written& Written::finish() {
  for (int rank = 0; rank < std::ssize(steps_); ++rank) event(rank, "finish").ends(rank);
  return *this;
}

Judgement Written::judge(const Ignored& ignored) const { return observation.judge({}, ignored); }

Kinds Written::kinds() const {
  Kinds kinds;
  for (const Finding& each : judge().findings) {
    kinds.push_back(check_and_kind(each.check, each.kind));
  }
  return kinds;
}

Finding Written::finding() const {
  if (kinds().size() != 1) throw std::logic_error(to_text(judge().findings));
  return judge().findings.front();
}

Written::Fields rank_one_parts(int first, const std::string& fields) {
  return [=](int rank, int step) -> std::string {
    if (rank != 1 || step < first) return "{}";
    Json apart = {{"after", std::vector{901 + step, 201 + step}}};
    if (step > first) apart["before"] = std::vector{900 + step, 200 + step};
    return overlaid(apart, fields);
  };
}

Written::Fields always(const std::string& fields) {
  return [=](int /*rank*/, int /*step*/) { return fields; };
}

}  // namespace rankcheck::watch
