#include "io/sound.h"

#include <ATen/ATen.h>
#include <sndfile.h>

#include <mutex>

namespace flashcaps::io {
namespace {

using SoundFile = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

SoundFile open_sound(const Path& path, SF_INFO& info) {
  static std::mutex mutex;  // libsndfile keeps why a file did not open in one place for all threads.
  require_file(path);
  const std::scoped_lock lock(mutex);
  SoundFile file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (!file) throw Error("{} cannot be read as sound: {}", path.string(), sf_strerror(nullptr));
  return file;
}

}  // namespace

SoundFacts sound_facts(const Path& path) {
  SF_INFO info{};
  open_sound(path, info);
  return {info.frames, info.channels, info.samplerate};
}

at::Tensor read_sound(const Path& path, int64_t first, int64_t count) {
  SF_INFO info{};
  const SoundFile file = open_sound(path, info);
  const at::Tensor frames = at::empty({count, info.channels}, at::kFloat);
  if (sf_seek(file.get(), first, SEEK_SET) != first ||
      sf_readf_float(file.get(), frames.data_ptr<float>(), count) != count)
    throw Error("{} is cut short or damaged", path.string());
  return frames;
}

}  // namespace flashcaps::io
