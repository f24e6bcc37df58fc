//! The names that torch, vLLM and NCCL give to floating-point dtypes.

use rdt::Dtype;

/// Each dtype's name in torch, and then its other names, besides that in safetensors.
const NAMES: [(Dtype, &[&str]); 6] = [
    (Dtype::F64, &["float64", "fp64", "double"]),
    (Dtype::F32, &["float32", "fp32", "float"]),
    (Dtype::F16, &["float16", "fp16", "half"]),
    (Dtype::BF16, &["bfloat16"]),
    (Dtype::F8E4M3, &["float8_e4m3fn", "float8_e4m3", "fp8_e4m3", "f8e4m3", "e4m3", "float8", "fp8", "f8"]),
    (Dtype::F8E5M2, &["float8_e5m2", "fp8_e5m2", "f8e5m2", "e5m2", "float8", "fp8", "f8"]),
];

fn names(dtype: Dtype) -> &'static [&'static str] {
    NAMES.iter().find(|(known, _)| *known == dtype).map_or(&[], |(_, names)| names)
}

pub(crate) fn torch_name(dtype: Dtype) -> &'static str {
    names(dtype).first().unwrap_or(&dtype.name())
}

/// The one of `choices` that a user means by this name, in upper or lower case, and with or without `torch.`.
pub fn parse_dtype(text: &str, choices: &[Dtype]) -> Result<Dtype, String> {
    let lowered = text.to_ascii_lowercase();
    let name = lowered.strip_prefix("torch.").unwrap_or(&lowered);
    let is_meant = |dtype: &Dtype| dtype.name().eq_ignore_ascii_case(name) || names(*dtype).contains(&name);
    let meanings = Vec::from_iter(choices.iter().copied().filter(is_meant));
    let list = |dtypes: &[Dtype]| Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(", ");
    match meanings[..] {
        [dtype] => Ok(dtype),
        [] => Err(format!("choose from {}, or give torch's name for one of them", list(choices))),
        _ => Err(format!("this name has several meanings; choose from {}", list(&meanings))),
    }
}
