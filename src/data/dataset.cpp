#include "data/dataset.h"

#include <zlib.h>

#include <numeric>

#include "base/errors.h"
#include "data/idx_layout.h"

namespace flashcaps::data {

std::string Split::fingerprint() const {
  return fmt::format("{}-{:08x}", size(), crc32_z(0, pixels.const_data_ptr<uint8_t>(), pixels.nbytes()));
}

const Split* Dataset::training_split() const {
  const auto found = splits.size() == 1 ? splits.begin() : splits.find("train");
  return found == splits.end() ? nullptr : &found->second;
}

Subset Subset::whole(const Split& split) {
  Subset subset{&split, std::vector<int64_t>(split.size())};
  std::iota(subset.rows.begin(), subset.rows.end(), 0);
  return subset;
}

Dataset load_dataset(const io::Path& path) {
  if (!std::filesystem::exists(path)) throw Error("cannot read {}: No such file or directory", path.string());
  if (std::optional<Dataset> dataset = load_idx_layout(path)) return *std::move(dataset);
  throw Error("found no data set in {}: expected IDX files such as train-images-idx3-ubyte.gz", path.string());
}

}  // namespace flashcaps::data
