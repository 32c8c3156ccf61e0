#include "data/decoys.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

namespace flashcaps::data {
namespace {

// A pixel's value is 100 × its row + its column.
Batch numbered_batch(int64_t first, int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  const at::Tensor image = 100 * at::arange(12, at::kFloat).unsqueeze(1) + at::arange(8, at::kFloat);
  return {image.repeat({count, 1, 1, 1}), at::ones({count}, at::kLong), rows};
}

TEST(Decoys, AreTheGivenShareAndLoseTheirLabels) {
  Batch batch = numbered_batch(0, 2000);
  const Batch before = batch;
  const at::Tensor decoys = make_decoys(batch, 0.2, Random(0));
  EXPECT_NEAR(decoys.sum().item<double>(), 400, 60);
  EXPECT_TRUE(decoys.equal(batch.labels == -1));
  EXPECT_TRUE(decoys.equal((batch.images != before.images).flatten(1).any(1)));
}

TEST(Decoys, RollOneAxisByAnEighthOrMore) {
  Batch batch = numbered_batch(0, 500);
  make_decoys(batch, 1, Random(0));
  std::set<float> corners;
  for (int image = 0; image < 500; ++image) corners.insert(batch.images[image][0][0][0].item<float>());
  EXPECT_EQ(corners, (std::set<float>{1, 2, 3, 4, 5, 6, 7, 200, 300, 400, 500, 600, 700, 800, 900, 1000}));
}

TEST(Decoys, DoNotDependOnTheBatch) {
  Batch whole = numbered_batch(0, 40);
  Batch half = numbered_batch(20, 20);
  make_decoys(whole, 0.5, Random(1));
  make_decoys(half, 0.5, Random(1));
  EXPECT_TRUE(whole.images.slice(0, 20).equal(half.images));
}

}  // namespace
}  // namespace flashcaps::data
