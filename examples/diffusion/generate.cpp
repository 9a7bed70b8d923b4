// generate SEED TOKEN... > image.ppm, with the prompt's ids from CLIP's tokenizer. It works on any target.
#include <iostream>
#include <random>

#include "diffusion.h"

constexpr int64_t kSide = 16, kTokens = 77, kSteps = 20, kTrainingSteps = 1000;  // kSteps is the model's `steps`

// A tensor on the model's device.
struct Tensor {
  Tensor(const aitbuild::Model& model, ait_tensor shape, size_t element_bytes) : form(shape), bytes(element_bytes) {
    for (int axis = 0; axis < form.rank; ++axis) bytes *= form.shape[axis];
    form.data = (memory = model.allocate(bytes)).get();
  }

  ait_tensor form;
  size_t bytes;
  std::shared_ptr<void> memory;
};

int main(int count, char** words) try {
  if (count < 3 || count - 2 > kTokens) throw std::runtime_error("give a seed, and 1 to 77 ids from the start token to the end token");
  const aitbuild::Model model(diffusion_api());
  aitbuild::Session session(model);
  const int32_t encode = model.function("encode"), step = model.function("step"), decode = model.function("decode");

  // The negative prompt is empty, and both are padded with the end token.
  std::vector<int64_t> ids(2 * kTokens, std::stoll(words[count - 1]));
  ids[0] = std::stoll(words[2]);
  for (int i = 2; i < count; ++i) ids[kTokens + i - 2] = std::stoll(words[i]);
  const Tensor tokens(model, {nullptr, AIT_INT64, 2, {2, kTokens}}, sizeof(int64_t));
  const Tensor context(model, model.output_shapes_of(encode, {tokens.form})[0], sizeof(float));
  model.copy(tokens.form.data, ids.data(), tokens.bytes);
  session.call(encode, {tokens.form}, {context.form});

  Tensor latents(model, {nullptr, AIT_FLOAT32, 4, {1, 4, kSide, kSide}}, sizeof(float)), next(model, latents.form, sizeof(float));
  std::mt19937 generator(std::stoul(words[1]));
  std::vector<float> noise(4 * kSide * kSide);
  for (float& value : noise) value = std::normal_distribution<float>()(generator);
  model.copy(latents.form.data, noise.data(), latents.bytes);
  const Tensor timestep(model, {nullptr, AIT_INT64, 0, {}}, sizeof(int64_t));
  for (int64_t left = kSteps - 1; left >= 0; --left) {
    const int64_t time = left * (kTrainingSteps / kSteps) + 1;
    model.copy(timestep.form.data, &time, sizeof time);
    session.call(step, {latents.form, timestep.form, context.form}, {next.form});
    session.check();
    std::swap(latents, next);
  }

  const Tensor image(model, model.output_shapes_of(decode, {latents.form})[0], 1);
  session.call(decode, {latents.form}, {image.form});
  session.check();
  std::string pixels(image.bytes, 0);
  model.copy(pixels.data(), image.form.data, image.bytes);
  std::cout << "P6\n" << image.form.shape[1] << ' ' << image.form.shape[0] << "\n255\n" << pixels;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
