#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "system/unique_fd.h"

namespace trainer {

// A TCP socket that is bound to the port, on loopback or on every address. Throws IoError.
UniqueFd listen_on(std::uint16_t port, bool loopback_only);

// The port that a socket is bound to, which the kernel chose if it was asked for port 0.
std::uint16_t port_of(const UniqueFd& socket);

bool is_loopback(const std::string& host);

// The address that this machine would send from, to reach `host`. Nothing is sent. Throws Error.
std::string own_address_toward(const std::string& host);

// The name of the network interface that has one of this machine's own addresses.
std::optional<std::string> interface_with(const std::string& address);

}  // namespace trainer
