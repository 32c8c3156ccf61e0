#include "base/random.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace flashcaps {
namespace {

// The first output of SplitMix64 seeded with zero.
TEST(Random, IsSplitMix) { EXPECT_EQ(Random(0).bits(), 0xe220a8397b1dcdaf); }

TEST(Random, KeysDoNotCollide) {
  std::set<uint64_t> seen;
  for (int seed = 0; seed < 20; ++seed) {
    for (int step = 0; step < 20; ++step) {
      for (int sample = 0; sample < 20; ++sample) seen.insert(Random(seed)[step][sample].bits());
    }
  }
  EXPECT_EQ(seen.size(), 8000);
}

TEST(Random, ShufflesEvenly) {
  std::map<std::vector<int64_t>, int> counts;
  for (int trial = 0; trial < 6000; ++trial) ++counts[Random(1)[trial].shuffled({0, 1, 2})];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 100);
}

}  // namespace
}  // namespace flashcaps
