#include "config/tree.h"

#include <yaml-cpp/emitfromevents.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "system/text.h"

namespace trainer {
namespace {

constexpr int deepest_nesting = 16;
constexpr int most_nodes = 100'000;  // aliases can multiply a small file

class TreeBuilder {
 public:
  TreeBuilder(std::string source, bool has_lines) : source_(std::move(source)), has_lines_(has_lines) {}

  Node parse(std::string_view yaml) {
    if (yaml.find('\0') != std::string_view::npos && !yaml.starts_with("\xff\xfe") && !yaml.starts_with("\xfe\xff")) {
      throw Error(ExitCode::bad_config, "{}: is not text. Name a YAML file, saved as UTF-8.", source_);
    }
    if (has_lines_) refuse_invisible_indents(yaml);
    try {
      std::string text(yaml);
      if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
      const YAML::Node document = YAML::Load(text);
      require_one_document(text);
      return convert(document, document.Mark(), 0);
    } catch (const YAML::Exception& error) {
      throw Error(ExitCode::bad_config, "{}: is not valid YAML: {}.", origin(error.mark), error.msg);
    }
  }

 private:
  // The parser's own message would name neither.
  void refuse_invisible_indents(std::string_view yaml) const {
    for (int number = 1; !yaml.empty(); ++number) {
      std::string_view line = yaml.substr(0, yaml.find('\n'));
      yaml.remove_prefix(std::min(line.size() + 1, yaml.size()));
      line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
      const bool tab = line.starts_with('\t') && !trim(line).empty() && !trim(line).starts_with('#');
      if (tab || line.starts_with("\u3000")) {
        throw Error(ExitCode::bad_config, "{}:{}: is indented with a {}. Use plain spaces.", source_, number,
                    tab ? "tab" : "wide space");
      }
    }
  }

  // YAML::LoadAll would tell, but it never returns from a stray comma.
  void require_one_document(const std::string& text) const {
    std::istringstream input(text);
    std::ostringstream ignored;
    YAML::Parser parser(input);
    YAML::Emitter emitter(ignored);
    YAML::EmitFromEvents sink(emitter);
    if (parser.HandleNextDocument(sink) && parser) {
      throw Error(ExitCode::bad_config, "{}: has more than one YAML document. Keep one document.", source_);
    }
  }

  std::string origin(const YAML::Mark& mark) const {
    return has_lines_ && !mark.is_null() ? fmt::format("{}:{}", source_, mark.line + 1) : source_;
  }

  Node convert(const YAML::Node& yaml, const YAML::Mark& mark, int depth) {
    Node node;
    node.origin = origin(mark);
    if (depth > deepest_nesting || ++count_ > most_nodes) {
      throw Error(ExitCode::bad_config,
                  "{}: a config may be {} levels deep and hold {} values. Check its YAML anchors.", node.origin,
                  deepest_nesting, most_nodes);
    }
    if (yaml.IsScalar()) {
      node.kind = Node::Kind::scalar;
      node.text = yaml.Scalar();
    } else if (yaml.IsSequence()) {
      node.kind = Node::Kind::list;
      for (const auto& item : yaml) node.children.push_back(convert(item, item.Mark(), depth + 1));
    } else if (yaml.IsMap()) {
      node.kind = Node::Kind::map;
      for (const auto& entry : yaml) {
        Node child = convert(entry.second, entry.first.Mark(), depth + 1);
        child.key = entry.first.Scalar();
        if (const auto twin = std::ranges::find(node.children, child.key, &Node::key); twin != node.children.end()) {
          throw Error(ExitCode::bad_config, "{}: {} is already set at {}. Keep one of them.", child.origin, child.key,
                      twin->origin);
        }
        node.children.push_back(std::move(child));
      }
    }
    return node;
  }

  std::string source_;
  bool has_lines_;
  int count_ = 0;
};

Node& add_child(Node& parent, std::string_view key, const std::string& origin) {
  Node& child = parent.children.emplace_back();
  child.origin = origin;
  child.key = key;
  return child;
}

Node& child_named(Node& node, std::string_view key, const std::string& origin) {
  if (node.kind == Node::Kind::null) node.kind = Node::Kind::map;
  if (node.kind != Node::Kind::map) {
    throw Error(ExitCode::bad_config,
                "{}: {} is not a section, so it has no key {}. A list takes an index, such as [0].", origin, node.key,
                key);
  }
  const auto found = std::ranges::find(node.children, key, &Node::key);
  return found != node.children.end() ? *found : add_child(node, key, origin);
}

Node& child_at(Node& node, std::string_view bracketed, const std::string& origin) {
  if (node.kind == Node::Kind::null) node.kind = Node::Kind::list;
  if (node.kind != Node::Kind::list) {
    throw Error(ExitCode::bad_config, "{}: {} is not a list, so it takes no index. Set its whole value.", origin,
                node.key);
  }
  const auto index = parse_number<std::size_t>(bracketed.substr(0, bracketed.size() - 1));
  if (!bracketed.ends_with(']') || !index || *index > node.children.size()) {
    throw Error(ExitCode::bad_config, "{}: expected an index from [0] to [{}] after {}.", origin, node.children.size(),
                node.key);
  }
  return *index < node.children.size() ? node.children[*index] : add_child(node, "", origin);
}

void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, child] : value.items()) {
      out << YAML::Key << key << YAML::Value;
      emit(out, child);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << (value.empty() || value[0].is_primitive() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const auto& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else if (value == "off") {
    out << YAML::DoubleQuoted << "off";  // YAML 1.1 readers would take it for false
  } else {
    std::string text = value.is_string() ? value.get<std::string>() : to_line(value);
    // YAML 1.1 readers take 3e-05 for a word, and 3.0e-05 for a number.
    if (value.is_number_float() && text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
    out << text;
  }
}

}  // namespace

// Text from a web page or a word processor has non-breaking spaces, which YAML takes for letters. Between two words of
// a name they are left alone.
Node parse_tree(std::string_view yaml, const std::string& source) {
  constexpr std::string_view non_breaking = "\u00a0";
  std::string text(yaml);
  for (std::size_t at = 0; (at = text.find(non_breaking, at)) != std::string::npos; ++at) {
    const std::string_view rest = std::string_view(text).substr(at + non_breaking.size());
    const bool starts_word = at == 0 || std::string_view(" \r\n:,-[{").find(text[at - 1]) != std::string_view::npos;
    const bool ends_word = rest.empty() || rest.find_first_of(" \r\n#,]}") == 0 || rest.starts_with(non_breaking);
    if (starts_word || ends_word) text.replace(at, non_breaking.size(), " ");
  }
  return TreeBuilder(source, true).parse(text);
}

void assign(Node& root, const std::string& assignment) {
  const std::string origin = "--set " + assignment;
  const auto equals = assignment.find('=');
  const auto parts = split(std::string_view(assignment).substr(0, equals), '.');
  if (equals == std::string::npos || parts.empty() || parts.size() > deepest_nesting) {
    throw Error(ExitCode::usage, "{}: expected KEY=VALUE, such as --set train.steps=500.", origin);
  }
  Node* node = &root;
  for (const auto part : parts) {
    const auto bracket = std::min(part.find('['), part.size());
    node = &child_named(*node, part.substr(0, bracket), origin);
    for (const auto index : split(part.substr(bracket), '[')) node = &child_at(*node, index, origin);
  }
  Node value = TreeBuilder(origin, false).parse(std::string_view(assignment).substr(equals + 1));
  value.key = node->key;
  *node = std::move(value);
}

std::string to_yaml(const Json& value) {
  YAML::Emitter out;
  emit(out, value);
  return std::string(out.c_str()) + "\n";
}

}  // namespace trainer
