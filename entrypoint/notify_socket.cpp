#include "entrypoint/notify_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <system_error>

#include "system/records.h"

namespace trainer::init {
namespace {

constexpr std::size_t most_stored = 64;

}  // namespace

NotifySocket::NotifySocket() : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int on = 1;
  // Binding to no name has the kernel pick a free one.
  if (::setsockopt(fd(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      ::bind(fd(), generic, sizeof(sa_family_t)) != 0 || ::getsockname(fd(), generic, &length) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open the notify socket");
  }
  address_.assign(address.sun_path, length - offsetof(sockaddr_un, sun_path));
  address_[0] = '@';
}

std::optional<NotifySocket::Received> NotifySocket::receive(uid_t child_user) {
  std::array<char, 8192> text{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(most_stored * sizeof(int))> control{};
  iovec payload{.iov_base = text.data(), .iov_len = text.size()};
  msghdr message{};
  message.msg_iov = &payload;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const auto size = ::recvmsg(fd(), &message, MSG_CMSG_CLOEXEC);
  if (size < 0) return std::nullopt;

  ucred sender{};
  std::vector<UniqueFd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr; part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_type == SCM_CREDENTIALS) std::memcpy(&sender, CMSG_DATA(part), sizeof sender);
    for (std::size_t at = 0; part->cmsg_type == SCM_RIGHTS && CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int received = -1;
      std::memcpy(&received, CMSG_DATA(part) + at, sizeof received);
      fds.emplace_back(received);
    }
  }
  // Abstract addresses are shared by a whole network namespace. Root may start children as any user.
  const bool trusted = sender.uid == 0 || sender.uid == ::geteuid() || sender.uid == child_user || ::getpid() == 1;
  if (sender.pid == 0 || !trusted) return Received{};

  const Notice notice = parse_notice({text.data(), static_cast<std::size_t>(size)});
  const std::string name = notice.fd_name.value_or("stored");
  if (notice.remove_fd) std::erase_if(stored_, [&](const StoredFd& stored) { return stored.name == name; });
  for (UniqueFd& received : fds) {
    if (notice.store_fd && name == exit_record_name) {
      exit_record_ = std::move(received);
    } else if (notice.store_fd && stored_.size() < most_stored) {
      stored_.push_back({.name = name, .fd = std::move(received)});
    }
  }
  return Received{.notice = notice, .sender = sender.pid};
}

}  // namespace trainer::init
