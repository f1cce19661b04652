#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config/codec.h"

// A key of the config, tied to a member of the struct that holds it.
namespace trainer {

// What a run that has started makes of a new value.
enum class OnChange {
  refuse,
  accept,  // it leaves the arithmetic alone, or goes through the journal
};

template <class Owner>
struct FieldOf {
  std::string key;  // "train.steps"
  OnChange on_change;
  std::function<void(Owner&, const Node&, const std::string& shown_key)> read;  // throws Error
  std::function<Json(const Owner&)> write;
};

// `words` are suggested for a misspelt one.
[[noreturn]] void refuse_value(const Node& node, std::string_view key, std::string_view expected,
                               const std::vector<std::string>& words = {});

template <class Owner, class Access, class T>
FieldOf<Owner> make_field(const std::string& key, Access access, const codec::Codec<T>& codec, OnChange on_change) {
  return {.key = key,
          .on_change = on_change,
          .read =
              [=](Owner& owner, const Node& node, const std::string& shown_key) {
                const auto value = codec.parse(node);
                if (!value) refuse_value(node, shown_key, codec.expected, codec.words);
                access(owner) = *value;
              },
          .write = [=](const Owner& owner) { return codec.print(access(owner)); }};
}

}  // namespace trainer

// The key is the member's name.
#define TRAINER_FIELD(Owner, member, kind, on_change) \
  make_field<Owner>(#member, [](auto& owner) -> auto& { return owner.member; }, kind, OnChange::on_change)
