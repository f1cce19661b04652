// Preloaded, it leads every host name to loopback, and port 443 to the port that HTTPS_PORT names.
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>

#include <cstdlib>
#include <cstring>
#include <string>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved

extern "C" int getaddrinfo(const char* /*host*/, const char* service, const addrinfo* hints, addrinfo** found) {
  static const auto real = reinterpret_cast<decltype(&getaddrinfo)>(::dlsym(RTLD_NEXT, "getaddrinfo"));
  return real("127.0.0.1", service, hints, found);
}

extern "C" int connect(int socket, const sockaddr* address, socklen_t size) {
  static const auto real = reinterpret_cast<decltype(&connect)>(::dlsym(RTLD_NEXT, "connect"));
  const char* port = std::getenv("HTTPS_PORT");
  if (address->sa_family != AF_INET || port == nullptr) return real(socket, address, size);
  sockaddr_in target{};
  std::memcpy(&target, address, sizeof target);
  if (ntohs(target.sin_port) == 443) target.sin_port = htons(std::stoi(port));
  return real(socket, reinterpret_cast<const sockaddr*>(&target), sizeof target);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
