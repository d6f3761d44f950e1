// What python/rankcheck/_watch calls. Like python_bridge.cpp's, these are C functions.
#include <atomic>
#include <mutex>
#include <string>

#include "harness/rank/probe/collectives.h"
#include "harness/rank/probe/lineage.h"
#include "harness/rank/probe/summary.h"

namespace rankcheck {
namespace {

using Observer = void (*)(const char* event, const char* fields_json);

std::atomic<Observer> current_observer = nullptr;

void notify(std::string_view event, const Json& fields) {
  if (const Observer observer = current_observer) {
    observer(std::string(event).c_str(), to_text(fields).c_str());
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// `observer` is called on the thread that issues the collective. Null ends the calls.
void rankcheck_observe_collectives(Observer observer) {
  current_observer = observer;
  static std::once_flag once;
  std::call_once(once, [] { watch_collectives(notify); });
}

void rankcheck_summarize(const char* bytes, std::size_t size, int element, std::size_t most_bytes,
                         Summary* summary) {
  *summary = summarize({bytes, size}, static_cast<Element>(element), most_bytes);
}

void rankcheck_follow_lineage(bool is_wanted) { follow_lineage(is_wanted); }

/// `tensor` is a Python tensor's `_cdata`, which also serves as a weight's id.
ExchangeSet rankcheck_exchanges_behind(c10::TensorImpl* tensor) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return lineage_of(at::Tensor(Pointer::reclaim_copy(tensor))).exchanges;
}

/// As JSON, which lasts until the next call.
const char* rankcheck_first_use(WeightId weight) {
  static std::string text;
  text = to_text(first_use_of(weight));
  return text.c_str();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rankcheck
