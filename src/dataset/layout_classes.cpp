#include <algorithm>
#include <set>

#include "base/read_file.h"
#include "dataset/layout_readers.h"
#include "dataset/scan_folder.h"
#include "system/text.h"

namespace trainer {
namespace {

// Such a folder is part of a layout that we failed to recognise. Taking it for a class would train on nonsense.
bool is_no_class(const fs::path& folder) {
  constexpr std::array words{"images",   "imgs", "imagestr", "masks", "labels",     "labelstr", "annotations",  "train",
                             "training", "val",  "valid",    "test",  "validation", "testing",  "segmentations"};
  const std::string name = lower_case(folder.filename().string());
  return std::ranges::count(words, name.substr(0, name.find_first_of("_- 0123456789"))) > 0;
}

// Returns the classes that have a picture.
std::set<std::string> add_classes(Listing& listing, const fs::path& folder, std::optional<Role> role) {
  std::set<std::string> classes;
  for (const fs::path& entry : list_folder(folder)) {
    if (!fs::is_directory(entry)) continue;
    for (const fs::path& picture : find_pictures_below(entry)) {
      CaseFiles& files = listing.cases.emplace_back();
      files.id = picture.lexically_relative(listing.dataset.root);
      files.images = {picture};
      files.shown = {entry.filename()};
      files.role = role;
      classes.insert(entry.filename());
    }
  }
  return classes;
}

}  // namespace

std::optional<Listing> read_class_folders(const fs::path& folder, std::optional<int> fold) {
  const auto training = first_present(folder, {"train", "training"});
  const auto held_out = first_present(folder, {"val", "valid", "validation"});
  // CIFAR and ImageNet have vehicles, and "train" can be one.
  const bool has_parts = training && fs::is_directory(*training) && find_pictures(*training).empty();
  const bool split = has_parts && held_out;
  Listing listing;
  listing.dataset.root = folder;
  listing.dataset.pictures = HeadTarget::whole_case;
  const auto classes = add_classes(listing, has_parts ? *training : folder,
                                   split ? role_in_split(Role::training, fold, folder) : std::nullopt);
  const auto suspects = std::ranges::count_if(classes, is_no_class) - (classes.contains("train") ? 1 : 0);
  if (classes.size() < 2 || (suspects > 0 && classes.size() < 10)) return std::nullopt;
  listing.dataset.classes = {classes.begin(), classes.end()};
  if (!split) return listing;

  const auto validated = add_classes(listing, *held_out, role_in_split(Role::validation, fold, folder));
  if (validated.empty()) throw BadFile(*held_out, "has no folders of pictures by class. Sort it as {} is.", *training);
  for (const std::string& name : validated) {
    if (classes.contains(name)) continue;
    throw BadFile(*held_out / name, "is no class of {}. Name it as there, or move it away.", *training);
  }
  return listing;
}

}  // namespace trainer
