#include "run.h"

#include <c10/util/Exception.h>
#include <gtest/gtest.h>

namespace flashcaps::cli {
namespace {

TEST(Command, SaysWhatToDoWhenTheGpuIsOutOfMemory) {
  // As PyTorch's allocator throws it.
  const auto allocate = [](const auto& /*url*/) -> std::string {
    C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has ...");
  };
  testing::internal::CaptureStderr();
  EXPECT_EQ(run({"train", "--dist-url", "unused"}, {.join_ranks = allocate}), 1);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "error: the GPU is out of memory; lower --batch-size or --image-size, or pass --device cpu\n");
}

}  // namespace
}  // namespace flashcaps::cli
