#include "base/json_records.h"

#include "base/read_file.h"

namespace trainer {
namespace {

using Take = std::function<void(const std::string&, const Json&)>;

// nlohmann's SAX interface.
class RecordReader {
 public:
  RecordReader(const fs::path& path, const Take& take) : path_(path), take_(take) {}

  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool binary(Json::binary_t& /*value*/) { return true; }
  bool number_integer(std::int64_t value) { return keep(value); }
  bool number_unsigned(std::uint64_t value) { return keep(value); }
  bool number_float(double value, const std::string& /*text*/) { return keep(value); }
  bool string(std::string& value) { return keep(value); }

  bool key(std::string& name) {
    if (open_ == "{") list_ = name;
    if (in_record()) key_ = name;
    return true;
  }

  bool start_array(std::size_t /*size*/) { return open('['); }
  bool start_object(std::size_t /*size*/) { return open('{'); }
  bool end_array() { return close(); }
  bool end_object() {
    if (in_record()) take_(list_, std::exchange(record_, Json::object()));
    return close();
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const Json::exception& error) {
    throw invalid_json(path_, error);
  }

 private:
  bool in_record() const { return open_ == "{[{"; }

  template <class T>
  bool keep(const T& value) {
    if (in_record()) record_[key_] = value;
    return true;
  }

  bool open(char bracket) {
    open_ += bracket;
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  const fs::path& path_;
  const Take& take_;
  std::string open_;  // the brackets that we are in
  std::string list_;
  std::string key_;
  Json record_ = Json::object();
};

}  // namespace

void for_each_record(const fs::path& path, const Take& take) {
  const std::string text = read_file(path, std::int64_t{4} << 30);
  require_utf8(text, path);
  RecordReader reader(path, take);
  Json::sax_parse(text, &reader);
}

}  // namespace trainer
