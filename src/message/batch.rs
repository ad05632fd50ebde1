//! The body of a send that holds several messages.

use bytes::Buf;

use crate::message::record::Draft;

/// Takes one entry: size, magic, CRC, flag, body and properties.
#[inline]
pub fn next_entry<'a>(rest: &mut &'a [u8], shared: Draft<'a>) -> Option<Draft<'a>> {
    rest.split_off(..12)?;
    let flag = rest.try_get_i32().ok()?;
    let body_len = rest.try_get_u32().ok()? as usize;
    let body = rest.split_off(..body_len)?;
    let properties_len = rest.try_get_u16().ok()?.into();
    let properties = rest.split_off(..properties_len)?;
    Some(Draft { flag, body, properties: [properties, &[]], ..shared })
}
