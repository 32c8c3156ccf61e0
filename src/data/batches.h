#pragma once

#include <deque>
#include <future>
#include <span>

#include "base/random.h"
#include "data/preprocess.h"

namespace flashcaps::data {

struct Batch {
  at::Tensor images;  // [B,channels,height,width] in 0..1
  at::Tensor labels;  // As labels_at().
  std::vector<int64_t> rows;
};

// [B], or for several labels zeros and ones [B,classes]. A row of -1 stands for an image without labels, and gets -1.
// Numbers and masks are as Targets::batch() gives them.
at::Tensor labels_at(const Split& split, std::span<const int64_t> rows);
// Bytes [B,height,width,channels] if all that is left to do is to scale them, since those travel to a device four times
// as fast; otherwise the images of a Batch. `read` gives a row's picture.
at::Tensor packed_images(std::span<const int64_t> rows, const Preprocessing& preprocessing,
                         const std::function<Picture(int64_t)>& read);
Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing);

// Hands out numbered batches, and prepares the next ones on another thread meanwhile.
class Prefetcher {
 public:
  // `load` may give packed images, and is never called twice at once.
  explicit Prefetcher(std::function<Batch(int64_t)> load) : load_(std::move(load)) {}

  // `count` is how many there are.
  Batch take(int64_t number, int64_t count, at::Device device);

 private:
  std::function<Batch(int64_t)> load_;
  int64_t next_number_ = 0;
  std::deque<Batch> ready_;              // From that number on.
  std::future<std::deque<Batch>> next_;  // Those after them.
};

// Calls visit(batch) on a subset's images in order.
void for_each_batch(const Subset& subset, int64_t batch_size, const Preprocessing& preprocessing, at::Device device,
                    const std::function<void(const Batch&)>& visit);

}  // namespace flashcaps::data
