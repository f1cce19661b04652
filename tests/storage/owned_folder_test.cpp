#include "storage/owned_folder.h"

#include <fcntl.h>

#include "base/read_file.h"
#include "tests/support.h"

namespace trainer {
namespace {

class Owners : public testing::Test {
 protected:
  std::unique_ptr<OwnedFolder> own() {
    return std::make_unique<OwnedFolder>(
        output.path(),
        LeaseTerms{
            .duration = 1h, .patience = 0s, .heartbeat = heartbeat, .on_lost = [this](const Error&) { ++losses; }});
  }

  // As a machine that is cut off leaves things: nobody sees its lock, and its lease is old.
  void cut_off() const {
    fs::remove(output / ".lock");
    const fs::path record = list_folder(output / ".lease").at(0) / "lease.json";
    output.write(record, to_sealed(Lease{.renewed = "2000-01-01T00:00:00.000Z"}));
  }

  TempFolder output;
  Heartbeat heartbeat{"testing", 1h, [](const std::string&, const std::string&) {}};
  std::atomic<int> losses = 0;
};

TEST_F(Owners, ASecondIsRefusedUntilTheFirstHasEnded) {
  auto first = own();
  EXPECT_THAT(error_of([&] { own(); }),
              AllOf(HasSubstr("73: "), HasSubstr(fmt::format("in use by process {} on", ::getpid()))));
  first.reset();
  write_durably(*own(), output / "file", "second");
  EXPECT_EQ(read_file(output / "file"), "second");
  EXPECT_THAT(list_folder(output / ".lease"), ElementsAre(output / ".lease/2"));
  EXPECT_EQ(losses, 0);
}

TEST_F(Owners, AFormerOwnerChangesNothing) {
  const auto former = own();
  output.write("metrics.jsonl", "one\n");
  output.write(".journal.json.tmp", "the former's");
  const UniqueFd opened_before(::open((output / "metrics.jsonl").c_str(), O_WRONLY | O_APPEND));
  cut_off();
  const auto owner = own();
  EXPECT_FALSE(fs::exists(output / ".journal.json.tmp"));
  write_durably(*owner, output / "journal.json", "the owner's");
  output.write(".model.tmp", "half");

  const Bytes text = bytes_of(std::string_view("late"));
  EXPECT_THROW(write_durably(*former, output / "journal.json", "late"), IoError);
  EXPECT_THROW(former->write_file(output / ".model.tmp", std::array{text}, Sync::no), IoError);
  EXPECT_THROW(former->rename(output / ".model.tmp", output / "model"), IoError);
  EXPECT_THROW(former->remove_all(output / "journal.json"), IoError);
  EXPECT_THROW(former->write_tail(output / "metrics.jsonl", 0, text, Sync::no), IoError);
  EXPECT_EQ(::write(opened_before.get(), "late", 4), 4);
  EXPECT_GE(losses, 5);
  EXPECT_EQ(read_file(output / "journal.json"), "the owner's");
  EXPECT_EQ(read_file(output / ".model.tmp"), "half");
  EXPECT_EQ(read_file(output / "metrics.jsonl"), "one\n");
}

TEST_F(Owners, ANewRunInADeletedFoldersPlaceIsSafeFromTheOldOne) {
  const auto former = own();
  fs::remove_all(output.path());
  const auto owner = own();
  EXPECT_THROW(write_durably(*former, output / "file", "late"), IoError);
  EXPECT_FALSE(fs::exists(output / "file"));
}

}  // namespace
}  // namespace trainer
