#include "entrypoint/placement.h"

#include "tests/support.h"

namespace trainer::init {
namespace {

// Two nodes, a GPU on each, and one that the firmware places nowhere.
class TwoSockets : public testing::Test {
 protected:
  TwoSockets() {
    root.write("sys/devices/system/node/node0/cpulist", "0-3,8-11\n");
    root.write("sys/devices/system/node/node1/cpulist", "4-7,12-15\n");
    root.write("sys/bus/pci/devices/0000:3b:00.0/numa_node", "0\n");
    root.write("sys/bus/pci/devices/0000:af:00.0/numa_node", "1\n");
    root.write("sys/bus/pci/devices/0001:00:1e.0/numa_node", "-1\n");
  }

  std::string place(std::vector<std::string> flags, const std::string& visible,
                    const std::string& allowed = "0-15") const {
    flags.emplace_back("job");
    const auto gpus = parse_gpus(
        "0, GPU-aa, 00000000:3B:00.0, 4\n1, GPU-bb, 00000000:AF:00.0, [N/A]\n2, GPU-cc, 00000001:00:1E.0, 0\n",
        visible);
    const Options options = parse_options(flags, [](const std::string&) { return std::nullopt; });
    const Placement placement = choose_placement(options, parse_cpu_list(allowed).value(), gpus, root.path());
    if (!placement.cpus) return placement.remark;
    return fmt::format("{} on node {}", format_cpu_list(*placement.cpus), placement.node.value_or(-1));
  }

  TempFolder root;
};

TEST_F(TwoSockets, AutoTakesTheCpusNextToTheVisibleGpuWithinTheCpuset) {
  EXPECT_EQ(place({"--cpus", "auto"}, "1"), "4-7,12-15 on node 1");
  EXPECT_EQ(place({"--numa", "auto"}, "GPU-a", "2-5"), "2-3 on node 0");
  EXPECT_EQ(place({"--cpus", "auto"}, "0,1"), "0-15 on node -1");
}

TEST_F(TwoSockets, AutoLeavesThingsAloneWhenItHasNothingToGoBy) {
  EXPECT_THAT(place({"--cpus", "auto"}, "2"), HasSubstr("no NUMA node"));
  EXPECT_THAT(place({"--cpus", "auto"}, "-1"), HasSubstr("no GPU"));
  EXPECT_THAT(place({"--cpus", "auto"}, "1", "0-3"), HasSubstr("no allowed CPU"));
}

TEST_F(TwoSockets, RanksGoNextToTheirGpusAndDivideWhatTheyShare) {
  const auto shares = [&](std::vector<std::string> flags, const std::string& visible) {
    flags.emplace_back("job");
    const auto gpus =
        parse_gpus("0, a, 00000000:3B:00.0, 0\n1, b, 00000000:AF:00.0, 0\n2, c, 00000000:AF:00.0, 0\n", visible);
    const Options options = parse_options(flags, [](const std::string&) { return std::nullopt; });
    std::vector<std::string> lists;
    for (const Placement& share : share_out(options, 3, parse_cpu_list("0-15").value(), gpus, root.path())) {
      lists.push_back(format_cpu_list(share.cpus.value_or(CpuSet())));
    }
    return lists;
  };
  EXPECT_THAT(shares({"--cpus", "auto"}, "2,0,1"), ElementsAre("4-7", "0-3,8-11", "12-15"));
  EXPECT_THAT(shares({"--cpus", "0-15"}, ""), ElementsAre("0-4", "5-9", "10-15"));
  EXPECT_THAT(shares({}, "0,1,2"), ElementsAre("", "", ""));
}

TEST_F(TwoSockets, WhatIsNamedMustBeThere) {
  EXPECT_EQ(place({"--numa", "1", "--cpus", "4-5"}, "0"), "4-5 on node 1");
  EXPECT_THROW(place({"--numa", "2"}, "0"), UsageError);
  EXPECT_THROW(place({"--numa", "1"}, "0", "0-3"), UsageError);
  EXPECT_THROW(place({"--cpus", "20"}, "0"), UsageError);
}

}  // namespace
}  // namespace trainer::init
