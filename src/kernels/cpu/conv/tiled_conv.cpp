// Orders the passes of the tiled convolution. Tiles and input channels are taken in chunks, so the planes' memory
// does not grow with the batch or the image. The backward uses the transposes of the forward's transforms.
#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cpu/conv/passes.h"

namespace flashcaps::kernels {
namespace {

// The size of the fewest equal chunks of at most `most` that cover `count`.
int64_t even_chunk(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

class TiledConv {
 public:
  TiledConv(const ConvCall& call, int64_t tile, ParallelFor parallel_for)
      : call_(call), shape_(call.shape), scheme_(make_scheme(tile, shape_.taps())), parallel_for_(parallel_for) {}

  void forward() const {
    const SmallMatrix to_output = scheme_.output.transposed();
    for (int64_t first_tile = 0; first_tile < tiles_; first_tile += chunk_tiles_) {
      for (int64_t first_panel = 0; first_panel < input_panels_; first_panel += chunk_panels_) {
        const PlaneMatrices inputs = inputs_of(first_tile, first_panel);
        transform({input_tiling(call_.input), scheme_.input, inputs});
        const PlaneProducts products = products_of(inputs);
        if (!products.are_kept) transform({weight_tiling(call_.weight), scheme_.weight, weights_of(inputs)});
        parallel_for_(planes_,
                      [&](int64_t begin, int64_t end) { multiply_planes(products, first_panel > 0, begin, end); });
      }
      transform_back(
          {outputs_of(first_tile), to_output, output_tiling(call_.output), false, call_.bias, call_.activation});
    }
  }

  void backward(const ConvGradients& grads) const {
    const bool for_input = grads.input.data != nullptr;
    const bool for_weight = grads.weight.data != nullptr;
    const SmallMatrix to_input = scheme_.input.transposed();
    const SmallMatrix to_weight = scheme_.weight.transposed();
    if (for_input && !tiles_cover_input()) {
      std::memset(grads.input.data, 0,
                  shape_.batch * shape_.height * shape_.width * shape_.inputs * (grads.input.bf16 ? 2 : 4));
    }
    if (grads.bias != nullptr) std::fill_n(grads.bias, shape_.outputs, 0.0F);
    for (int64_t first_tile = 0; first_tile < tiles_; first_tile += chunk_tiles_) {
      transform_output_gradient(grads, outputs_of(first_tile));
      for (int64_t first_panel = 0; first_panel < input_panels_; first_panel += chunk_panels_) {
        const PlaneMatrices inputs = inputs_of(first_tile, first_panel);
        if (for_weight) transform({input_tiling(call_.input), scheme_.input, inputs});
        const PlaneProducts products = products_of(inputs);
        if (for_input && !products.are_kept)
          transform({weight_tiling(call_.weight), scheme_.weight, weights_of(inputs)});
        parallel_for_(planes_, [&](int64_t begin, int64_t end) {
          multiply_planes_backward(products, for_input, for_weight, begin, end);
        });
        if (for_weight && (!keeps_weights_ || first_tile + chunk_tiles_ >= tiles_))
          transform_back(
              {weights_of(inputs), to_weight, weight_tiling(grads.weight), first_tile > 0 && !keeps_weights_});
        if (for_input) transform_back({inputs, to_input, input_tiling(grads.input)});
      }
    }
  }

 private:
  Tiling input_tiling(Values values) const {
    return {values,         shape_.height, shape_.width,  shape_.inputs, shape_.stride,
            shape_.padding, tiles_down_,   tiles_across_, step_};
  }
  Tiling weight_tiling(Values values) const {
    return {values, shape_.kernel, shape_.kernel, shape_.inputs, shape_.stride};
  }
  Tiling output_tiling(Values values) const {
    return {values, shape_.out_height(), shape_.out_width(), shape_.outputs, 1, 0, tiles_down_, tiles_across_, step_};
  }

  // Few tiles keep their planes in the cache, but each chunk reads all the weights' planes, or even transforms them.
  int64_t most_tiles() const {
    return chunk_panels_ < input_panels_ ? kChunkTiles : std::clamp(padded_outputs_, kChunkTiles / 4, kChunkTiles);
  }

  // A stride can leave the last row or column unused.
  bool tiles_cover_input() const {
    const auto reach = [&](int64_t tiles) {
      return (tiles * step_ + shape_.taps() - 1) * shape_.stride - shape_.padding;
    };
    return reach(tiles_down_) >= shape_.height && reach(tiles_across_) >= shape_.width;
  }

  PlaneMatrices inputs_of(int64_t first_tile, int64_t first_panel) const {
    const int64_t tiles = std::min(chunk_tiles_, tiles_ - first_tile);
    return {workspace_.get(),
            plane_step_,
            first_tile,
            tiles,
            round_up(tiles, kPanelRowMultiple),
            first_panel,
            std::min(chunk_panels_, input_panels_ - first_panel)};
  }
  PlaneMatrices weights_of(const PlaneMatrices& inputs) const {
    return {inputs.data + weights_at_, plane_step_,  0, shape_.outputs, padded_outputs_,
            inputs.first_panel,        inputs.panels};
  }
  PlaneMatrices outputs_of(int64_t first_tile) const {
    PlaneMatrices outputs = inputs_of(first_tile, 0);
    outputs.data += outputs_at_;
    outputs.panels = padded_outputs_ / width_;
    return outputs;
  }
  PlaneProducts products_of(const PlaneMatrices& inputs) const {
    return {inputs.data,
            plane_step_,
            inputs.rows,
            inputs.panels * width_,
            padded_outputs_,
            weights_at_,
            outputs_at_,
            keeps_weights_ ? kept_at_ : 0,
            keeps_weights_ && inputs.first_tile > 0,
            rounds_};
  }

  void transform(const ToPlanes& pass) const {
    parallel_for_(pass.to.rows, [&](int64_t begin, int64_t end) { to_planes(pass, begin, end); });
  }

  // Tiles that overlap must stay on one thread, so a job is one panel of all the tiles of an image.
  void transform_back(const FromPlanes& pass) const {
    const PlaneMatrices& planes = pass.from;
    const int64_t together = pass.matrix.rows > pass.to.step ? pass.to.tiles_down * pass.to.tiles_across : 1;
    const int64_t skipped = planes.first_tile % together;
    parallel_for_(ceil_div(skipped + planes.tiles, together) * planes.panels, [&](int64_t job, int64_t end) {
      while (job < end) {
        const int64_t first_panel = job % planes.panels;
        const int64_t panels = std::min(planes.panels - first_panel, end - job);
        const int64_t images = panels == planes.panels ? (end - job) / panels : 1;
        const int64_t first_row = job / planes.panels * together - skipped;
        from_planes(pass, std::max<int64_t>(first_row, 0), std::min(first_row + images * together, planes.tiles),
                    first_panel, first_panel + panels);
        job += images * panels;
      }
    });
  }

  void transform_output_gradient(const ConvGradients& grads, const PlaneMatrices& outputs) const {
    const Scratch tile_sums(outputs.rows * padded_outputs_);
    transform({output_tiling(grads.output), scheme_.output, outputs, call_.activation, call_.output,
               grads.bias != nullptr ? tile_sums.get() : nullptr});
    for (int64_t row = 0; grads.bias != nullptr && row < outputs.tiles; ++row) {
      const float* sums = tile_sums.get() + row * padded_outputs_;
      std::transform(sums, sums + shape_.outputs, grads.bias, grads.bias, std::plus());
    }
  }

  const ConvCall& call_;
  const ConvShape shape_;
  const Scheme scheme_;
  const ParallelFor parallel_for_;
  const bool rounds_ = rounds_planes(call_.input.bf16, scheme_.input.columns);
  const int64_t planes_ = scheme_.input.rows * scheme_.input.rows;
  const int64_t step_ = scheme_.output.columns;
  const int64_t tiles_down_ = ceil_div(shape_.out_height(), step_);
  const int64_t tiles_across_ = ceil_div(shape_.out_width(), step_);
  const int64_t tiles_ = shape_.batch * tiles_down_ * tiles_across_;
  const int64_t width_ = panel_width();
  const int64_t input_panels_ = shape_.stride * shape_.stride * ceil_div(shape_.inputs, width_);
  const int64_t padded_outputs_ = round_up(shape_.outputs, width_);
  const int64_t chunk_panels_ = even_chunk(input_panels_, kChunkChannels / width_);
  const int64_t chunk_tiles_ = round_up(even_chunk(tiles_, most_tiles()), kPanelRowMultiple);
  const bool keeps_weights_ = chunk_panels_ == input_panels_ && chunk_tiles_ < tiles_;
  const int64_t weight_floats_ = padded_outputs_ * chunk_panels_ * width_;
  const int64_t weights_at_ = chunk_tiles_ * chunk_panels_ * width_;
  const int64_t outputs_at_ = weights_at_ + weight_floats_;
  const int64_t kept_at_ = outputs_at_ + chunk_tiles_ * padded_outputs_;
  // An odd number of pairs of cache lines, or one tile's panels in all planes would compete for the same cache sets.
  const int64_t plane_step_ = (ceil_div(kept_at_ + (keeps_weights_ ? weight_floats_ : 0), 32) | 1) * 32;
  const Scratch workspace_{planes_ * plane_step_};
};

// Parts of a batch. Each must have tiles enough that transforming the weights once more costs little, and each has a
// gradient of the weights. Beyond two, that cost must be slight, and those gradients small together.
int64_t count_parts(const ConvShape& shape, int64_t tile) {
  constexpr int64_t kMostGradients = 4 << 20;
  const int64_t step = tile - shape.taps() + 1;
  const int64_t tiles = shape.batch * ceil_div(shape.out_height(), step) * ceil_div(shape.out_width(), step);
  const int64_t few = std::min<int64_t>(tiles / std::max(kChunkTiles / 2, shape.outputs), 2);
  const int64_t many = std::min(tiles / (16 * std::max<int64_t>(shape.outputs, 32)),
                                kMostGradients / (shape.outputs * shape.kernel * shape.kernel * shape.inputs));
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(std::max(few, many), int64_t{1}, shape.batch)));
}

// Some images of a call.
class Part {
 public:
  Part(const ConvCall& whole, int64_t part, int64_t parts) : call(whole), first_(whole.shape.batch * part / parts) {
    call.shape.batch = whole.shape.batch * (part + 1) / parts - first_;
    call.input = of_input(whole.input);
    call.output = of_output(whole.output);
  }

  Values of_input(Values all) const { return from(all, call.shape.height * call.shape.width * call.shape.inputs); }
  Values of_output(Values all) const {
    return from(all, call.shape.out_height() * call.shape.out_width() * call.shape.outputs);
  }

  ConvCall call;

 private:
  Values from(Values all, int64_t image_size) const {
    if (all.data != nullptr) all.data = static_cast<char*>(all.data) + first_ * image_size * (all.bf16 ? 2 : 4);
    return all;
  }

  int64_t first_;
};

}  // namespace

void tiled_conv_forward(const ConvCall& call, int64_t tile, ParallelFor parallel_for) {
  const int64_t parts = count_parts(call.shape, tile);
  for_parts(parts, nullptr, 0, parallel_for, [&](int64_t part, ParallelFor threads, float* /*sum*/) {
    TiledConv(Part(call, part, parts).call, tile, threads).forward();
  });
}

void tiled_conv_backward(const ConvCall& call, const ConvGradients& grads, int64_t tile, ParallelFor parallel_for) {
  const ConvShape& shape = call.shape;
  const int64_t parts = count_parts(shape, tile);
  const Scratch grad_biases = Scratch::zeros(parts * shape.outputs);
  for_parts(parts, static_cast<float*>(grads.weight.data), shape.outputs * shape.kernel * shape.kernel * shape.inputs,
            parallel_for, [&](int64_t index, ParallelFor threads, float* grad_weight) {
              const Part part(call, index, parts);
              TiledConv(part.call, tile, threads)
                  .backward({part.of_output(grads.output),
                             part.of_input(grads.input),
                             {grad_weight},
                             grads.bias != nullptr ? grad_biases.get() + index * shape.outputs : nullptr});
            });
  for (int64_t at = 0; grads.bias != nullptr && at < parts * shape.outputs; ++at)
    grads.bias[at % shape.outputs] = grad_biases.get()[at] + (at < shape.outputs ? 0 : grads.bias[at % shape.outputs]);
}

}  // namespace flashcaps::kernels
