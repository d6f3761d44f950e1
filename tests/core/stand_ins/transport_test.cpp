#include "harness/backends/stand_ins/transport.h"

#include <gtest/gtest.h>

namespace rankcheck::stand_ins {
namespace {

/// The parameter is the receiver's host. Any but the default goes over TCP.
class Messages : public testing::TestWithParam<const char*> {
 protected:
  Messages() { receiver.set_host(GetParam()); }

  /// As the machines' threads do, it pumps only what says that it is ready.
  Message receive(const Route& route) {
    while (receiver.peek(route) == nullptr) {
      bool has_pumped = false;
      for (Transport* each : {sender.get(), &receiver}) {
        std::vector<pollfd> all = each == nullptr ? std::vector<pollfd>() : each->descriptors();
        if (::poll(all.data(), all.size(), 0) == 0) continue;
        each->pump();
        has_pumped = true;
      }
      std::vector<pollfd> all = receiver.descriptors();
      if (!has_pumped && ::poll(all.data(), all.size(), 10'000) == 0) return {.label = 0};
    }
    return receiver.take(route);
  }

  std::unique_ptr<Transport> sender = std::make_unique<Transport>();
  Transport receiver;
};

TEST_P(Messages, ArriveWholeAndInOrderWhateverTheirSize) {
  const Address address = receiver.address().value();
  std::vector<std::string> sent;
  for (const std::size_t size : {0, 1, 100'003, 3'000'017, 5, 1 << 20}) {
    std::string& bytes = sent.emplace_back(size, '\0');
    for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
    sender->send(address, {.lane = Lane::data}, {sent.size(), bytes});
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const Message message = receive({.lane = Lane::data});
    ASSERT_EQ(message.label, i + 1);
    EXPECT_TRUE(message.bytes == sent[i]);
  }
  EXPECT_TRUE(sender->has_sent_all(address));
}

TEST_P(Messages, OutliveTheirSender) {
  const Address own = sender->address().value();
  sender->send(receiver.address().value(), {.lane = Lane::data}, {7, "last words"});
  sender.reset();
  EXPECT_EQ(receive({.lane = Lane::data}).bytes, "last words");
  std::vector<pollfd> all = receiver.descriptors();
  if (!receiver.has_gone(own)) ::poll(all.data(), all.size(), 10'000);
  receiver.pump();
  EXPECT_TRUE(receiver.has_gone(own));
}

TEST_P(Messages, NeedTheReceiversToken) {
  Address guessed = receiver.address().value();
  ++guessed.token;
  sender->send(guessed, {.lane = Lane::receipt}, {1});
  sender->send(receiver.address().value(), {.lane = Lane::data}, {2});
  EXPECT_EQ(receive({.lane = Lane::data}).label, 2);
  EXPECT_EQ(receiver.peek({.lane = Lane::receipt}), nullptr);
}

INSTANTIATE_TEST_SUITE_P(StandIns, Messages, testing::Values("127.0.0.1", "127.0.0.2"));

}  // namespace
}  // namespace rankcheck::stand_ins
