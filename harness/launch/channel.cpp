#include "harness/launch/channel.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <vector>

#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

using Length = std::uint32_t;
// Any four letters, as a trainer may write to the wrong descriptor, make a greater length.
constexpr Length kLongestMessage = 128 << 20;
constexpr timeval kSendLimit{.tv_sec = 30, .tv_usec = 0};
constexpr std::chrono::milliseconds kInterruptLatency{50};

}  // namespace

void wait_for_input(std::span<const int> descriptors, std::chrono::milliseconds limit) {
  std::vector<pollfd> watched;
  for (const int fd : descriptors) watched.push_back({.fd = fd, .events = POLLIN, .revents = 0});
  ::poll(watched.data(), watched.size(), std::max(static_cast<int>(limit.count()), 0));
}

Channel::Channel(Descriptor socket, std::string peer)
    : socket_(std::move(socket)), peer_(std::move(peer)) {
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &kSendLimit, sizeof kSendLimit);
}

void Channel::send(const Json& message) {
  std::string bytes(sizeof(Length), '\0');
  Json::to_cbor(message, bytes);
  const auto length = static_cast<Length>(bytes.size() - sizeof(Length));
  std::memcpy(bytes.data(), &length, sizeof length);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw ChannelClosed(peer_ + " has gone");
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::optional<Json> Channel::take_buffered() {
  Length length = 0;
  if (buffer_.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, buffer_.data(), sizeof length);
  const auto garbage = [&] {
    return ChannelClosed(peer_ + " sent something that is not a message");
  };
  if (length > kLongestMessage) throw garbage();
  if (buffer_.size() - sizeof length < length) return std::nullopt;
  Json message = Json::from_cbor(std::string_view(buffer_).substr(sizeof length, length),
                                 /*strict=*/true, /*allow_exceptions=*/false);
  buffer_.erase(0, sizeof length + length);
  if (!message.is_object()) throw garbage();
  return message;
}

std::optional<Json> Channel::try_receive() {
  std::array<char, 65536> block{};
  while (true) {
    if (std::optional<Json> message = take_buffered()) return message;
    const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) throw ChannelClosed(peer_ + " has gone");
    buffer_.append(block.data(), count);
  }
}

Json Channel::receive(Seconds limit) {
  const Clock::time_point deadline = after(limit);
  while (true) {
    if (std::optional<Json> message = try_receive()) return *std::move(message);
    throw_if_interrupted();
    if (Clock::now() > deadline) {
      throw NoAnswer(fmt::format("{} did not answer within {:g} s", peer_, limit.count()));
    }
    wait_for_input(std::array{descriptor()}, kInterruptLatency);
  }
}

}  // namespace rankcheck
