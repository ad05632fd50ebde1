//! Apache's keys for controller mode: those of a broker, and those of a controller.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::{ONE_SLAVE, Property, Translation, milliseconds};
use crate::cli::values;

pub const BROKER_KEYS: [&str; 4] = [
    "enableControllerMode",
    "controllerAddr",
    "controllerHeartBeatTimeoutMills",
    "allAckInSyncStateSet",
];
pub const CONTROLLER_KEYS: [&str; 7] = [
    "controllerDLegerPeers",
    "controllerDLegerSelfId",
    "jRaftControllerRPCAddr",
    "jRaftInitConf",
    "jRaftServerId",
    "controllerStorePath",
    "enableElectUncleanMaster",
];

impl Translation {
    /// False if the file does not ask for controllers.
    pub(super) fn controller_mode(&mut self) -> Result<bool, String> {
        let mode = self.switched_on("enableControllerMode")?;
        let waits_for_all = self.switched_on("allAckInSyncStateSet")?;
        let Some(mode) = mode else {
            let unused = |it: &mut Property| BROKER_KEYS.contains(&&*it.key);
            for property in Vec::from_iter(self.unread.extract_if(.., unused)) {
                self.ignore(property, "enableControllerMode is off");
            }
            return waits_for_all.map_or(Ok(false), |it| Err(it.error(ONE_SLAVE)));
        };
        let addresses = self.take("controllerAddr")?;
        let addresses = addresses.ok_or_else(|| mode.error("it needs controllerAddr"))?;
        self.set("controllers", &addresses.value, &addresses);
        self.set("replication", "sync", &mode);
        if let Some(patience) = self.take("controllerHeartBeatTimeoutMills")? {
            self.set("failover-after", milliseconds(&patience)?, &patience);
        }
        if let Some(learner) = self.switched_on("asyncLearner")? {
            return Err(
                learner.error("every slave that keeps up joins the sync set; remove the key")
            );
        }
        if waits_for_all.is_some() {
            let note = "allAckInSyncStateSet: a send waits for the master and one other member of \
                        the sync set, and an election asks enough of them to lose nothing";
            self.settings.notes.push(note.into());
        }
        for key in ["brokerId", "brokerRole"] {
            self.take(key)?.into_iter().for_each(|it| self.ignore(it, "the controllers choose it"));
        }
        self.min_copies().map(|()| true)
    }

    /// Apache's files often spell out its default of 1, so only a 2 changes RingMQ's default.
    fn min_copies(&mut self) -> Result<(), String> {
        for key in ["minInSyncReplicas", "inSyncReplicas"] {
            let Some(copies) = self.take(key)? else { continue };
            match copies.number()? {
                3.. => return Err(copies.error(ONE_SLAVE)),
                2 => self.set("min-copies", 2, &copies),
                _ => self.ignore(copies, "three nodes keep two copies, unless --min-copies is 1"),
            }
        }
        Ok(())
    }

    pub(super) fn controller(&mut self) -> Result<(), String> {
        if let Some(unclean) = self.switched_on("enableElectUncleanMaster")? {
            return Err(unclean.error(
                "no election may lose messages; remove the key, and if it comes to that run \
                 `ringmq cluster promote --force`",
            ));
        }
        if let Some(path) = self.take("controllerStorePath")? {
            self.set("data-dir", &path.value, &path);
        }
        let (jraft, dledger) = (self.jraft_group()?, self.dledger_group()?);
        let Some((address, origin)) = dledger.or(jraft) else { return self.listener(9878, None) };
        let parts =
            values::split_port(&address).and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| origin.error("its address needs a port"))?;
        let ip = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip,
            Err(_) if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        };
        self.set("listen", SocketAddr::new(ip, port), &origin);
        for key in super::LISTENER_KEYS {
            let overruled = self.take(key)?.into_iter();
            overruled.for_each(|it| self.ignore(it, "the list of controllers has the address"));
        }
        Ok(())
    }

    /// Sets the group. Returns this controller's address, and the key that picks it.
    fn dledger_group(&mut self) -> Result<Option<(String, Property)>, String> {
        let (peers, own) =
            (self.take("controllerDLegerPeers")?, self.take("controllerDLegerSelfId")?);
        let Some(peers) = peers else { return Ok(None) };
        // Each peer is a name, a hyphen and an address.
        let named = peers.value.split(';').filter(|it| !it.trim().is_empty());
        let named: Option<Vec<_>> = named.map(|it| it.trim().split_once('-')).collect();
        let named = named.ok_or_else(|| peers.error("write each as in n0-10.0.0.1:9878"))?;
        self.set("controllers", Vec::from_iter(named.iter().map(|it| it.1)).join(";"), &peers);
        let own = own.ok_or_else(|| peers.error("it needs controllerDLegerSelfId"))?;
        let address = named.iter().find(|(name, _)| *name == own.value).map(|it| it.1);
        let address = address.ok_or_else(|| own.error("controllerDLegerPeers has no such name"))?;
        Ok(Some((address.into(), own)))
    }

    /// The same for jRaft, which lists the controllers twice in one order: for Raft, and for brokers.
    fn jraft_group(&mut self) -> Result<Option<(String, Property)>, String> {
        let (peers, own) = (self.take("jRaftInitConf")?, self.take("jRaftServerId")?);
        let Some(addresses) = self.take("jRaftControllerRPCAddr")? else { return Ok(None) };
        self.set("controllers", addresses.value.replace(',', ";"), &addresses);
        let needed = || addresses.error("it needs jRaftInitConf and jRaftServerId");
        let (peers, own) = peers.zip(own).ok_or_else(needed)?;
        let mut pairs = peers.value.split(',').zip(addresses.value.split(','));
        let address = pairs.find(|(peer, _)| peer.trim() == own.value).map(|it| it.1.trim());
        let address =
            address.ok_or_else(|| own.error("the jRaft lists have no such controller"))?;
        Ok(Some((address.into(), own)))
    }
}
