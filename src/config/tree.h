#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// YAML as a plain tree in which each node knows where it was written. Failures are Error with ExitCode::bad_config.
namespace trainer {

struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string origin;  // "cfg.yaml:12" or "--set train.steps=5"
  std::string key;     // under which a map holds this node
  std::string text;    // of a scalar
  std::vector<Node> children;
  fs::path folder;  // what a path in it is relative to; if empty, a path is taken as it is
};

Node parse_tree(std::string_view yaml, const std::string& source);

// Applies "a.b[0].c=VALUE". An index one past the end appends.
void assign(Node& root, const std::string& assignment);

std::string to_yaml(const Json& value);

}  // namespace trainer
