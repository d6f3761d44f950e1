// A client of torchrun's store, for the command, which has no LibTorch. It receives a host, a port,
// a key, a rank and a value; sets the key unless the value is null; and answers with the key's
// value.
#include <cstdlib>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/launch/channel.h"

int main() {
  using namespace rankcheck;
  Channel channel(Descriptor(Channel::kInherited), "the command");
  const Json request = channel.receive(std::chrono::minutes(1));

  c10d::TCPStoreOptions options;
  options.port = request.at("port");
  options.waitWorkers = false;
  const auto store =
      c10::make_intrusive<c10d::TCPStore>(request.at("host").get<std::string>(), options);
  // One job may run several commands. Each rank counts its own, so none reads an earlier one's
  // value.
  const auto prefix = request.at("key").get<std::string>();
  const auto command = store->add(prefix + "/commands/" + to_text(request.at("rank")), 1);
  const std::string key = prefix + "/" + std::to_string(command);
  if (!request.at("value").is_null()) store->set(key, Json::to_cbor(request.at("value")));
  channel.send({{"value", Json::from_cbor(store->get(key))}});
  std::_Exit(0);  // Unloading LibTorch is slow, and nothing needs it.
}
