#include "team/board.h"

#include <c10/util/Logging.h>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "system/posix.h"
#include "team/addresses.h"
#include "team/connection.h"

namespace trainer {
namespace {

std::vector<std::uint8_t> to_value(const std::string& text) { return {text.begin(), text.end()}; }

std::shared_ptr<const Board::Connection> connect(const Ranks& ranks, bool hosts) {
  // c10d logs a stack trace for each try that fails, and we say what matters ourselves.
  static const bool quiet = !environment_variable("TORCH_CPP_LOG_LEVEL") && (FLAGS_caffe2_log_level = 3) != 0;
  std::ignore = quiet;

  c10d::TCPStoreOptions options;
  options.port = ranks.port;
  options.isServer = hosts;
  options.waitWorkers = false;
  options.useLibUV = false;  // in LibTorch 2.5, that server takes no socket of ours
  options.timeout = std::chrono::seconds(2);
  if (hosts) options.masterListenFd = listen_on(ranks.port, ranks.on_one_node() && is_loopback(ranks.host)).release();
  const bool is_here = ranks.leads() && !ranks.launcher_has_store;
  auto store = c10::make_intrusive<c10d::TCPStore>(is_here ? "127.0.0.1" : ranks.host, options);
  store->setTimeout(no_timeout);
  return std::make_shared<const Board::Connection>(Board::Connection{std::move(store)});
}

}  // namespace

Board::Board(const Ranks& ranks) : connection_(connect(ranks, ranks.leads() && !ranks.launcher_has_store)) {}

Board Board::join(const Ranks& ranks) {
  Board board;
  board.connection_ = connect(ranks, false);
  return board;
}

void Board::set(const std::string& key, const std::string& value) const {
  connection_->store->set(key, to_value(value));
}

void Board::set_if_absent(const std::string& key, const std::string& value) const {
  connection_->store->compareSet(key, std::vector<std::uint8_t>(), to_value(value));
}

std::optional<std::string> Board::get(const std::string& key) const {
  if (!connection_->store->check({key})) return std::nullopt;
  const auto value = connection_->store->get(key);
  return std::string(value.begin(), value.end());
}

std::int64_t Board::add(const std::string& key, std::int64_t amount) const {
  return connection_->store->add(key, amount);
}

}  // namespace trainer
