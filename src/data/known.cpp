#include "data/known.h"

#include "base/machine.h"
#include "data/protocols/protocols.h"
#include "io/cache.h"
#include "io/download.h"

namespace flashcaps::data {
namespace {

struct KnownData {
  std::string name;
  std::vector<std::string> addresses;
  std::map<std::string, std::string> md5_by_file;
  bool md5_of_contents = false;
  bool flip = false;    // A mirrored image keeps its label.
  std::string classes;  // For classes.txt, where the files do not name them.
};

const std::vector<KnownData>& known_data() {
  static const std::vector<KnownData> all{
      // The authors' own page refuses downloads; these are the Common Visual Data Foundation's and PyTorch's copies.
      {.name = "mnist",
       .addresses = {"https://storage.googleapis.com/cvdf-datasets/mnist",
                     "https://ossci-datasets.s3.amazonaws.com/mnist"},
       .md5_by_file = {{"train-images-idx3-ubyte.gz", "6bbc9ace898e44ae57da46a324031adb"},
                       {"train-labels-idx1-ubyte.gz", "a25bea736e30d166cdddb491f175f624"},
                       {"t10k-images-idx3-ubyte.gz", "2646ac647ad5339dbf082846283269ea"},
                       {"t10k-labels-idx1-ubyte.gz", "27ae3e4e09519cfbb04c329615203637"}},
       .md5_of_contents = true},
      {.name = "fashion-mnist",
       .addresses = {"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
                     "https://storage.googleapis.com/tensorflow/tf-keras-datasets"},
       .md5_by_file = {{"train-images-idx3-ubyte.gz", "f4a8712d7a061bf5bd6d2ca38dc4d50a"},
                       {"train-labels-idx1-ubyte.gz", "9018921c3c673c538a1fc5bad174d6f9"},
                       {"t10k-images-idx3-ubyte.gz", "8181f5470baa50b63fa0f6fddb340f0a"},
                       {"t10k-labels-idx1-ubyte.gz", "15d484375f8d13e6eb1aabb0c3f46965"}},
       .md5_of_contents = true,
       .classes = "T-shirt/top\nTrouser\nPullover\nDress\nCoat\nSandal\nShirt\nSneaker\nBag\nAnkle boot\n"},
      {.name = "cifar10",
       .addresses = {"https://www.cs.toronto.edu/~kriz"},
       .md5_by_file = {{"cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"}},
       .flip = true},
      {.name = "cifar100",
       .addresses = {"https://www.cs.toronto.edu/~kriz"},
       .md5_by_file = {{"cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8"}},
       .flip = true},
      {.name = "svhn",
       .addresses = {"http://ufldl.stanford.edu/housenumbers"},
       .md5_by_file = {{"train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"},
                       {"test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"}}},
  };
  return all;
}

io::Path download(const KnownData& known) {
  const io::Path folder = io::cache_folder("downloads/" + known.name);
  const auto mirror = environment("FLASHCAPS_MIRROR");
  const std::vector<std::string> addresses =
      mirror ? std::vector{fmt::format("{}/{}", *mirror, known.name)} : known.addresses;
  for (const auto& [file, md5] : known.md5_by_file) {
    std::vector<std::string> urls = addresses;
    for (std::string& url : urls) url += '/' + file;
    io::download_once({urls, md5, known.md5_of_contents}, folder / file);
  }
  const io::CacheLock lock(folder);
  if (!known.classes.empty() && !std::filesystem::exists(folder / "classes.txt"))
    io::write_atomically(folder / "classes.txt", {known.classes});
  return known.md5_by_file.size() == 1 ? folder / known.md5_by_file.begin()->first : folder;
}

// A path that exists comes before a name.
bool is_known_data(const std::string& data) {
  return std::ranges::count(known_data(), data, &KnownData::name) > 0 && !std::filesystem::exists(data);
}

}  // namespace

bool can_locate_data(const std::string& data) {
  const auto generated = GeneratedData::named(data);
  return generated ? can_locate_data(generated->source) : is_known_data(data) || std::filesystem::exists(data);
}

std::string absolute_data(const std::string& data) {
  if (const auto generated = GeneratedData::named(data))
    return GeneratedData{generated->protocol, absolute_data(generated->source)}.name();
  return std::filesystem::exists(data) ? std::filesystem::canonical(data).string() : data;
}

bool may_be_flipped(const std::string& data) {
  return is_known_data(data) && find_named("data set", data, known_data()).flip;
}

io::Path locate_data(const std::string& data) {
  if (io::is_in_cache(data, "arrays")) {
    io::CacheUse().pin(io::cache_folder("arrays") / io::Path(data).filename());
    if (!std::filesystem::exists(data)) {
      throw SystemError(ENOENT,
                        "the arrays that were given to flashcaps.train have left the cache ({}); give them again, as "
                        "in flashcaps.train(arrays, resume=RUN)",
                        data);
    }
  }
  if (std::filesystem::exists(data)) return data;
  if (is_known_data(data)) return download(find_named("data set", data, known_data()));
  if (const auto generated = GeneratedData::named(data)) return generated->locate();
  std::vector<std::string> names;
  for (const KnownData& known : known_data()) names.push_back(known.name);
  const bool could_be_name = data.find_first_of("/.") == std::string::npos;
  throw SystemError(ENOENT, "cannot read {}: No such file or directory{}", data,
                    could_be_name ? fmt::format(", and an {}", unknown_name("data set", data, names).what()) : "");
}

}  // namespace flashcaps::data
