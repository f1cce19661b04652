#include <algorithm>
#include <set>

#include "dataset/layout_readers.h"
#include "formats/scan.h"
#include "system/text.h"

namespace trainer {
namespace {

struct Entry {
  CaseFiles files;
  Json fields;
};

// Either way round: {"1": "liver"} or {"liver": 1}.
std::map<int, std::string> read_label_names(const Json& table, const fs::path& file) {
  const auto refuse = [&] {
    return BadFile(file, R"("labels" must map numbers to names, such as {{"0": "background", "1": "liver"}}.)");
  };
  if (!table.is_object()) throw refuse();
  std::map<int, std::string> names;
  for (const auto& [key, value] : table.items()) {
    const int number = parse_number<int>(value.is_string() ? key : to_line(value)).value_or(-1);
    const std::string name = value.is_string() ? value.get<std::string>() : key;
    if (number < 0 || number > largest_label || trim(name).empty() || !names.emplace(number, trim(name)).second) {
      throw refuse();
    }
  }
  return names;
}

Entry read_entry(const Json& json, const fs::path& file, const fs::path& base) {
  const auto refuse = [&](std::string_view need) {
    return BadFile(file, "the entry {} needs {}.", to_line(json).substr(0, 200), need);
  };
  const auto paths_at = [&](const char* key) {
    const Json given = json.contains(key) ? json[key] : Json::array();
    std::vector<std::string> paths;
    for (const Json& path : given.is_array() ? given : Json::array({given})) {
      if (!path.is_string() || path.get<std::string>().empty()) {
        throw refuse(
            fmt::format("a path under \"{}\"{}", key,
                        path.is_number() ? ". A case's class goes under another key, for classification.field" : ""));
      }
      paths.push_back(resolve_listed(base, path));
    }
    return paths;
  };
  Entry entry{.files = {}, .fields = json};
  entry.files.images = paths_at("image");
  const auto labels = paths_at("label");
  if (entry.files.images.empty()) throw refuse("a path under \"image\"");
  if (labels.size() > 1) throw refuse("one mask under \"label\"");
  if (json.contains("fold") && !json["fold"].is_number_integer()) throw refuse("a whole number under \"fold\"");
  if (labels.empty()) {
    entry.files.fault = fmt::format("{}: lists {} without a \"label\". Add its mask, or take the entry out.", file,
                                    entry.files.images[0]);
  } else {
    entry.files.label = labels[0];
  }
  return entry;
}

fs::path common_folder(const fs::path& a, const fs::path& b) {
  fs::path common;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end() && *i == *j; ++i, ++j) common /= *i;
  return common;
}

// A case is named after its image; where names repeat, as in patient_1/ct.nii, after its folders too.
void give_ids(std::vector<Entry>& entries) {
  const auto image_of = [](const Entry& entry) { return fs::path(entry.files.images[0]); };
  const auto stem_of = [](const fs::path& image) { return scan_id(image).value_or(image.filename()); };
  std::set<fs::path> images;
  std::set<std::string> stems;
  fs::path common = image_of(entries[0]).parent_path();
  for (const Entry& entry : entries) {
    images.insert(image_of(entry));
    stems.insert(stem_of(image_of(entry)));
    common = common_folder(common, image_of(entry).parent_path());
  }
  for (Entry& entry : entries) {
    const fs::path image = image_of(entry);
    std::string& id = entry.files.id = stem_of(image);
    if (entry.files.images.size() > 1 && id.ends_with("_0000")) id.resize(id.size() - 5);
    if (stems.size() < images.size()) id = (image.parent_path() / id).lexically_relative(common);
    std::ranges::replace(id, '/', '_');
  }
}

std::vector<Entry> read_entries(const Json& json, const fs::path& file, const fs::path& base, std::optional<int> fold) {
  if (!json.contains("training") || !json["training"].is_array() || json["training"].empty()) {
    throw BadFile(file, R"(lists no cases. It needs "training": [{{"image": ..., "label": ...}}].)");
  }
  const Json held_out = json.value("validation", Json());
  if (!held_out.is_null() && !held_out.is_array())
    throw BadFile(file, R"("validation" must be a list, like "training".)");
  const bool has_folds =
      std::ranges::any_of(json["training"], [](const Json& entry) { return entry.contains("fold"); });
  if (!has_folds && !held_out.empty() && fold > 0) {
    throw Error(ExitCode::bad_config, "{}: has one split, its \"validation\" list, so data.fold must be 0 or all.",
                file);
  }

  std::vector<Entry> entries;
  for (const Json& listed : json["training"]) {
    Entry& entry = entries.emplace_back(read_entry(listed, file, base));
    if (!fold || (!has_folds && held_out.empty())) continue;
    entry.files.role = listed.value("fold", std::int64_t{-1}) == *fold ? Role::validation : Role::training;
  }
  for (const Json& listed : held_out) {
    Entry& entry = entries.emplace_back(read_entry(listed, file, base));
    if (fold) entry.files.role = Role::validation;
  }
  give_ids(entries);
  return entries;
}

}  // namespace

Listing read_datalist(const Json& json, const fs::path& file, const fs::path& base, std::optional<int> fold) {
  std::vector<Entry> entries = read_entries(json, file, base, fold);
  Listing listing;
  Dataset& dataset = listing.dataset;
  dataset.description = file;
  if (json.contains("modality")) dataset.channels = read_channel_names(json["modality"], "modality", file);
  if (json.contains("labels")) dataset.labels = read_label_names(json["labels"], file);

  dataset.root = fs::path(entries[0].files.images[0]).parent_path();
  std::map<std::string, std::size_t> places;
  for (auto& [files, fields] : entries) {
    dataset.root = common_folder(dataset.root, files.images[0]);
    if (!files.label.empty()) dataset.root = common_folder(dataset.root, files.label);
    if (const auto [place, fresh] = places.emplace(files.id, listing.cases.size()); !fresh) {
      CaseFiles& first = listing.cases[place->second];
      first.fault = fmt::format("{}: lists {} {}. Keep one entry.", file, files.images[0],
                                first.role == files.role ? "twice" : "for both training and validation");
      continue;
    }
    listing.fields[files.id] = std::move(fields);
    listing.cases.push_back(std::move(files));
  }
  // Scans that lie all over a disk do not make that disk the dataset.
  if (common_folder(dataset.root, base) != base) dataset.root = fs::path(listing.cases[0].images[0]).parent_path();
  return listing;
}

}  // namespace trainer
