#include "interop/torch_file.h"

#include "tests/support.h"

namespace trainer {
namespace {

using namespace std::string_literals;

// {"w": a 2x2 tensor in the storage "0", "again": the same one}, as torch.save pickles it.
std::string small_pickle() {
  return "\x80\x02"
         "ccollections\nOrderedDict\nq\x00)Rq\x01(X\x01\0\0\0wctorch._utils\n_rebuild_tensor_v2\n"
         "((X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\0"
         "0X\x03\0\0\0cpuK\x04tQK\x00K\x02K\x02\x86K\x02K\x01\x86\x89h\x00)RtRq\x02"
         "X\x05\0\0\0"
         "againh\x02u."s;
}

std::uint32_t crc_of(std::string_view text) {
  std::uint32_t crc = UINT32_MAX;
  for (const unsigned char letter : text) {
    crc ^= letter;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ (0xEDB88320U * (crc & 1U));
  }
  return ~crc;
}

// An uncompressed zip archive, so that a mutated pickle still has the right checksum.
std::string zip_of(const std::vector<std::pair<std::string, std::string>>& entries) {
  const auto number = [](std::size_t value, std::size_t width) {
    return std::string(text_of(bytes_of(std::array{value}))).substr(0, width);
  };
  std::string files;
  std::string index;
  for (const auto& [name, contents] : entries) {
    const std::string fields =
        fmt::format("{0}{1}{2}{3}{3}{4}", number(10, 2), std::string(8, '\0'), number(crc_of(contents), 4),
                    number(contents.size(), 4), number(name.size(), 4));
    index +=
        fmt::format("PK\1\2{}{}{}{}{}", number(10, 2), fields, std::string(10, '\0'), number(files.size(), 4), name);
    files += fmt::format("PK\3\4{}{}{}", fields, name, contents);
  }
  return fmt::format("{0}{1}PK\5\6{2}{3}{3}{4}{5}{6}", files, index, number(0, 4), number(entries.size(), 2),
                     number(index.size(), 4), number(files.size(), 4), number(0, 2));
}

std::string torch_archive(const std::string& pickle) {
  return zip_of(
      {{"a/data.pkl", pickle}, {"a/data/0", std::string(text_of(bytes_of(std::array{1.0F, 2.0F, 3.0F, 4.0F})))}});
}

std::string refusal_of(const std::string& pickle) {
  return error_of([&] { const Pickle parsed(bytes_of(pickle), "x.pth"); });
}

TEST(TorchFile, ReadsTensorsAndTheirAliases) {
  const TempFolder folder;
  const ModelFile model = read_torch_weights(folder.write("x.pth", torch_archive(small_pickle())));
  EXPECT_THAT(view_as<float>(model.weights.tensors.at("w").bytes), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(model.weights.tensors.at("again").shape, ElementsAre(2, 2));
}

TEST(Pickle, RefusesAnyNameThatIsNotListed) {
  EXPECT_THAT(refusal_of("\x80\x02"
                         "cbuiltins\nprint\n)R."),
              HasSubstr("65: x.pth: refers to \"builtins.print\""));
  EXPECT_THAT(refusal_of("\x80\x04\x8c\x05torch\x8c\x04load\x93."), HasSubstr("refers to \"torch.load\""));
}

TEST(Pickle, NestingCyclesAndSheerSizeDoNoHarm) {
  EXPECT_EQ(refusal_of("N" + std::string(1'000'000, '\x85') + "."), "no error");
  EXPECT_EQ(refusal_of("]q\x01h\x01"
                       "a."),
            "no error");
  EXPECT_THAT(refusal_of(std::string(17'000'000, 'N')), HasSubstr("too large"));
  EXPECT_THAT(refusal_of("X\xff\xff\xff\xff."), HasSubstr("truncated"));
}

// Any other exception, a crash or a sanitizer's report fails it.
TEST(TorchFile, AMutatedFileIsReadOrRefused) {
  const TempFolder folder;
  Random random(Key(7));
  std::map<bool, int> outcomes;
  for (int round = 0; round < 20'000; ++round) {
    const bool in_pickle = round % 2 == 0;
    const fs::path path = folder.write("x.pth", in_pickle ? torch_archive(mutate(small_pickle(), random))
                                                          : mutate(torch_archive(small_pickle()), random));
    const std::string outcome = error_of([&] {
      const ModelFile model = read_torch_weights(path);
      if (in_pickle) return;
      EXPECT_THAT(view_as<float>(model.weights.tensors.at("w").bytes), ElementsAre(1, 2, 3, 4));
    });
    ASSERT_TRUE(outcome == "no error" || outcome.starts_with("65: " + path.string())) << outcome;
    ++outcomes[outcome == "no error"];
  }
  EXPECT_GT(outcomes[true], 100);
  EXPECT_GT(outcomes[false], 10'000);
}

}  // namespace
}  // namespace trainer
