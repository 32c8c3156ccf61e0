#include "base/machine.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <map>

namespace flashcaps {
namespace {

namespace fs = std::filesystem;

double limit_with(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroup-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const double limit = cgroup_memory_limit(root / "self", root);
  fs::remove_all(root);
  return limit;
}

TEST(CgroupMemoryLimit, IsTheLeastOnTheWayToTheRoot) {
  EXPECT_EQ(limit_with({{"self", "0::/jobs/7/step\n"},
                        {"jobs/7/step/memory.max", "max\n"},
                        {"jobs/7/memory.max", "4000\n"},
                        {"jobs/memory.max", "9000\n"},
                        {"jobs/8/memory.max", "10\n"}}),
            4000);
}

TEST(CgroupMemoryLimit, ReadsVersionOneInAContainer) {
  EXPECT_EQ(limit_with({{"self", "5:cpu:/other\n4:memory:/docker/abc\n"},
                        {"memory/other/memory.limit_in_bytes", "10\n"},
                        {"memory/memory.limit_in_bytes", "2048\n"}}),
            2048);
}

TEST(CgroupMemoryLimit, IsInfiniteWithoutOne) { EXPECT_EQ(limit_with({{"self", "0::/\n"}}), INFINITY); }

}  // namespace
}  // namespace flashcaps
