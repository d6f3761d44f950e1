// For each connection, c10d's TCPStore looks up the name of the peer's address, to have it for a
// log line. It writes an IPv4 address as an IPv6 one, which /etc/hosts does not list, so even a
// connection over loopback would ask the name server, and wait for one that is slow or absent.
#include <netdb.h>
#include <netinet/in.h>

#include "harness/rank/shim/in_libc.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" [[gnu::visibility("default")]] int getnameinfo(const sockaddr* address, socklen_t length,
                                                          char* host, socklen_t host_length,
                                                          char* service, socklen_t service_length,
                                                          int flags) {
  static std::atomic<int (*)(const sockaddr*, socklen_t, char*, socklen_t, char*, socklen_t, int)>
      next;
  if (address != nullptr && length >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6 &&
      IN6_IS_ADDR_V4MAPPED(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr)) {
    flags |= NI_NUMERICHOST;
  }
  return in_libc(next, "getnameinfo")(address, length, host, host_length, service, service_length,
                                      flags);
}
