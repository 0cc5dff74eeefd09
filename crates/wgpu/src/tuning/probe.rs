//! What the choice of tiles needs to know of a GPU at its first use: its cores, and which class of tile suits them.
//!
//! These decide the order of sums, so they must come out the same every time, however busy or hot the GPU is. Hence
//! nothing is timed. The driver is asked, and where it does not say, workgroups are counted.

use std::time::{Duration, Instant};

use tinsmith_graph::Result;
use tinsmith_shaders::{OCCUPANCY, fill};
use wgpu::DeviceType;

use super::{APPLE, DISCRETE, Tuning};
use crate::tester::Tester;

/// More workgroups than any GPU runs at once, and the threads in each.
const GROUPS: usize = 4096;
const THREADS: usize = 256;
/// A core counts as this many workgroups. Real ones hold from half as many to half as many again.
const GROUPS_A_CORE: usize = 8;
/// The counts in one submission. Each takes about a millisecond.
const COUNTS: usize = 8;
/// No submission starts after this, which leaves a slow GPU the rest of the second to end its last.
pub(super) const TIME: Duration = Duration::from_millis(500);
/// A count is rounded down to a power of two from this many times it, and up from more. GPUs come in 1, 1¼, 1⁵⁄₁₆, 1½
/// and 1¾ times a power of two. Other work can only lower a count, so the boundary lies just above one of those.
const BOUNDARY: f64 = 1.55;
/// A count that is this near to the next class may be a larger GPU's that is partly taken.
const DOUBTFUL: f64 = 0.9;

/// Large tiles keep 64 to 128 sums in each thread, and stage two rounds. That needs the registers that come with wide
/// subgroups, and workgroup memory to spare, which a card has even where its API offers only 32 KiB. Metal reports
/// narrow subgroups for all its GPUs.
pub(super) fn class(kind: DeviceType, narrowest_subgroup: u32, workgroup_bytes: u32) -> &'static Tuning {
    let has_memory = workgroup_bytes > 32 << 10 || kind == DeviceType::DiscreteGpu;
    if narrowest_subgroup >= 32 && has_memory { &DISCRETE } else { &APPLE }
}

/// The workgroups that ran at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Count {
    groups: usize,
    /// Whether most counts of one submission agreed on it.
    pub is_steady: bool,
}

impl Count {
    /// The greatest of the counts that `submit` gives, once they agree or `time` is up.
    pub fn take(time: Duration, mut submit: impl FnMut() -> Result<Vec<usize>>) -> Result<Self> {
        let (start, mut count) = (Instant::now(), Self { groups: 1, is_steady: false });
        loop {
            let (before, counts) = (Instant::now(), submit()?);
            let most = counts.iter().copied().fold(count.groups, usize::max);
            // The odd workgroup of another process is no disagreement.
            let agree = 2 * counts.iter().filter(|&&groups| groups >= most - most / 32).count() > counts.len();
            let confirms = agree && count.is_steady && class_of(most as f64) == count.class();
            count = Self { groups: most, is_steady: agree };
            let is_sure = confirms && class_of(most as f64 / DOUBTFUL) == count.class();
            if is_sure || start.elapsed() + before.elapsed() >= time {
                return Ok(count);
            }
        }
    }

    pub fn cores(self) -> usize {
        self.groups.div_ceil(GROUPS_A_CORE)
    }

    /// The cores, as a power of two.
    pub fn class(self) -> usize {
        class_of(self.groups as f64)
    }
}

fn class_of(groups: f64) -> usize {
    ((groups / BOUNDARY / GROUPS_A_CORE as f64).ceil() as usize).next_power_of_two()
}

pub(crate) fn shader() -> String {
    fill(OCCUPANCY, &[("groups", &GROUPS), ("threads", &THREADS)])
}

/// Counts the workgroups that run at once, several times.
pub(super) fn submit(tester: &Tester) -> Result<Vec<usize>> {
    let words = tester.dispatch::<u32>(&shader(), &[0], COUNTS, [GROUPS as u32; COUNTS].into())?;
    // A dispatch that the system killed leaves 0.
    let count = |late: u32| if late == 0 { 0 } else { (GROUPS + 1).saturating_sub(late as usize) };
    Ok(words.into_iter().map(count).collect())
}

/// The cores, if the driver says. Apple's does, and through Vulkan so do NVIDIA's, AMD's and Arm's.
pub(super) fn reported_cores(adapter: &wgpu::Adapter) -> Option<usize> {
    crate::metal::cores(adapter).or_else(|| vulkan_cores(adapter)).filter(|cores| super::CORES.contains(cores))
}

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
fn vulkan_cores(adapter: &wgpu::Adapter) -> Option<usize> {
    use ash::vk;

    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let mut arm = vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM::default();
    // SAFETY: the query only reads, and wgpu's guard keeps both handles alive while it does. It came with Vulkan 1.1,
    // and is given only a structure whose extension the adapter has.
    unsafe {
        let raw = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        let (instance, offers) = (raw.shared_instance(), raw.physical_device_capabilities());
        if instance.instance_api_version().min(offers.properties().api_version) < vk::API_VERSION_1_1 {
            return None;
        }
        let query = vk::PhysicalDeviceProperties2::default();
        let mut query = if offers.supports_extension(vk::NV_SHADER_SM_BUILTINS_NAME) {
            query.push_next(&mut nvidia)
        } else if offers.supports_extension(vk::AMD_SHADER_CORE_PROPERTIES2_NAME) {
            query.push_next(&mut amd)
        } else if offers.supports_extension(vk::ARM_SHADER_CORE_BUILTINS_NAME) {
            query.push_next(&mut arm)
        } else {
            return None;
        };
        instance.raw_instance().get_physical_device_properties2(raw.raw_physical_device(), &mut query);
    }
    Some(nvidia.shader_sm_count.max(amd.active_compute_unit_count).max(arm.shader_core_count) as usize)
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
fn vulkan_cores(_: &wgpu::Adapter) -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// The count, and how many submissions it took. The last is repeated.
    fn take(time: Duration, submissions: &[[usize; COUNTS]]) -> (Count, usize) {
        let mut taken = 0;
        let count = Count::take(time, || {
            taken += 1;
            Ok(submissions[taken.min(submissions.len()) - 1].to_vec())
        });
        (count.unwrap(), taken)
    }

    #[test]
    fn a_gpu_keeps_its_class_when_a_sixteenth_of_it_is_taken() {
        for (sixteenths, class) in [(16, 16), (20, 16), (21, 16), (24, 16), (28, 32)] {
            let groups = (sixteenths * GROUPS_A_CORE) as f64;
            assert_eq!([groups, groups * 15.0 / 16.0].map(class_of), [class; 2], "{sixteenths}");
        }
        assert_eq!([1.0, 1056.0].map(class_of), [1, 128]);
    }

    #[test]
    fn counts_that_other_work_has_lowered_are_passed_over() {
        let disturbed = [300, 1056, 0, 512, 700, 90, 1, 640];
        let (count, taken) = take(LONG, &[[512; COUNTS], disturbed, [1056; COUNTS]]);
        assert_eq!((count.cores(), count.class(), count.is_steady, taken), (132, 128, true, 4));
        assert_eq!(take(LONG, &[[1056; COUNTS]]).1, 2);

        let (count, taken) = take(Duration::ZERO, &[disturbed]);
        assert_eq!((count.class(), count.is_steady, taken), (128, false, 1));
    }

    #[test]
    fn a_count_just_below_a_boundary_is_not_believed_early() {
        let (count, taken) = take(LONG, &[[190; COUNTS], [190; COUNTS], [190; COUNTS], [224; COUNTS]]);
        assert_eq!((count.class(), taken), (32, 5));
    }

    #[test]
    fn large_tiles_need_wide_subgroups_and_room() {
        use DeviceType::*;
        let [nvidia, dx12, radv] = [(DiscreteGpu, 32, 48), (DiscreteGpu, 32, 32), (IntegratedGpu, 32, 64)];
        let [metal, arc, adreno] = [(IntegratedGpu, 4, 32), (DiscreteGpu, 8, 64), (IntegratedGpu, 64, 32)];
        let name = |(kind, subgroup, kib): (_, _, u32)| class(kind, subgroup, kib << 10).name;
        assert_eq!([nvidia, dx12, radv].map(name), [DISCRETE.name; 3]);
        assert_eq!([metal, arc, adreno].map(name), [APPLE.name; 3]);
    }
}
