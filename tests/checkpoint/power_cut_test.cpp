#include <map>

#include "tests/checkpoint/store_fixture.h"

namespace trainer {
namespace {

// The real file system, beside a model of what it has promised to keep. After every call it notes what a power cut
// would leave, twice: with all that is unsynced lost, and with the names kept but unsynced contents lost.
class PowerCuts : public FileSystem {
 public:
  struct Cut {
    std::map<fs::path, std::optional<std::string>> entries;  // none is a folder
    std::int64_t promised_step;
  };

  explicit PowerCuts(fs::path root) : root_(std::move(root)) {}

  void create_directory(const fs::path& path) override {
    FileSystem::create_directory(path);
    change([&] { make(path); });
  }

  void write_file(const fs::path& path, std::span<const Bytes> pieces, Sync sync) override {
    FileSystem::write_file(path, pieces, Sync::no);
    change([&] {
      Node& file = make(path);
      file.synced_contents = file.contents = "";
      for (const Bytes piece : pieces) file.contents.value() += text_of(piece);
    });
    if (sync == Sync::yes) sync_folder(path);  // the model treats both alike
  }

  void sync_folder(const fs::path& path) override {
    change([&] {
      Node& node = find(path);
      node.synced_contents = node.contents;
      node.synced_names = node.names;
    });
  }

  void rename(const fs::path& from, const fs::path& to) override {
    FileSystem::rename(from, to);
    change([&] {
      find(to.parent_path()).names[to.filename()] = find(from.parent_path()).names.extract(from.filename()).mapped();
    });
  }

  void remove_all(const fs::path& path) override {
    if (!is_present(path)) return;
    FileSystem::remove_all(path);
    change([&] { find(path).synced_names.clear(); });  // a removal can reach the disk at any time
    change([&] { find(path.parent_path()).names.erase(path.filename()); });
  }

  void promise(std::int64_t step) {
    change([&] { promised_step_ = step; });
  }

  const std::vector<Cut>& cuts() const { return cuts_; }

 private:
  struct Node {
    std::optional<std::string> contents;
    std::optional<std::string> synced_contents;
    std::map<fs::path, std::shared_ptr<Node>> names;
    std::map<fs::path, std::shared_ptr<Node>> synced_names;
  };

  Node& find(const fs::path& path) {
    return path == root_ ? top_ : *find(path.parent_path()).names.at(path.filename());
  }

  Node& make(const fs::path& path) {
    return *find(path.parent_path()).names.try_emplace(path.filename(), std::make_shared<Node>()).first->second;
  }

  static void collect(const Node& node, const fs::path& path, bool names_survive, Cut& cut) {
    for (const auto& [name, child] : names_survive ? node.names : node.synced_names) {
      cut.entries[path / name] = child->synced_contents;
      collect(*child, path / name, names_survive, cut);
    }
  }

  void change(const std::function<void()>& apply) {
    const std::scoped_lock lock(mutex_);
    apply();
    for (const bool names_survive : {false, true})
      collect(top_, "", names_survive, cuts_.emplace_back(Cut{{}, promised_step_}));
  }

  const fs::path root_;
  std::mutex mutex_;
  Node top_;
  std::int64_t promised_step_ = 0;
  std::vector<Cut> cuts_;
};

TEST(PowerCut, AWholeCheckpointAndItsJournalRemainAfterEveryWrite) {
  const TempFolder output;
  const CheckpointConfig config{.every_steps = 10, .keep = 1, .staging = "off"};
  PowerCuts disk(output.path());
  {
    Start start(disk, output.path(), config);
    for (const std::int64_t step : {10, 20, 23, 30, 40}) {
      start.journal.record({.kind = Decision::Kind::skip, .step = step, .subject = "a reason"});
      start.save_durably(step);
      disk.promise(step);
    }
  }
  ASSERT_GT(disk.cuts().size(), 100);
  for (const auto& cut : disk.cuts()) {
    const TempFolder after;
    for (const auto& [path, contents] : cut.entries) {
      contents ? static_cast<void>(after.write(path, *contents))
               : static_cast<void>(fs::create_directory(after / path));
    }
    Start start(real_file_system(), after.path(), config);
    ASSERT_GE(start.recover(), cut.promised_step) << "at cut " << &cut - disk.cuts().data();
    EXPECT_FALSE(fs::exists(after / "checkpoints/damaged"));
    start.save_durably(50);
    EXPECT_EQ(std::distance(fs::directory_iterator(after / "checkpoints"), {}), 1);
  }
}

}  // namespace
}  // namespace trainer
